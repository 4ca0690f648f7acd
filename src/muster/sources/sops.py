"""Decrypts and encrypts files with the real sops and age keys. Decrypting has no network, so no other key service."""

import asyncio
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from muster.errors import MusterError
from muster.runtime.tasks import map_concurrently
from muster.sources import tools
from muster.sources.sandbox import run_confined

_FORMATS = {".yaml": "yaml", ".yml": "yaml", ".json": "json", ".env": "dotenv", ".ini": "ini"}
# A whole value, so that a file whose metadata is lost is not shipped as it is either.
_ENCRYPTED = re.compile(rb"ENC\[AES256_GCM,data:[A-Za-z0-9+/=]*,iv:[A-Za-z0-9+/=]{40,},tag:")
_WORD = re.compile(r"[^\s\"',:=\[\]{}]+")
_MIN_SECRET_LENGTH = 4


class Decrypter:
    """For one build. It remembers what it has revealed, to keep that out of errors."""

    def __init__(self, age_keys: str) -> None:
        self._keys, self._revealed = age_keys, set[str]()

    async def decrypt_all(self, files: Mapping[str, bytes]) -> dict[str, bytes]:
        encrypted = [path for path, data in files.items() if _ENCRYPTED.search(data)]
        plain = await map_concurrently(lambda path: self.decrypt(path, files[path]), encrypted, limit=2)
        return {**files, **dict(zip(encrypted, plain, strict=True))}

    async def decrypt(self, path: str, data: bytes) -> bytes:
        if not _ENCRYPTED.search(data):
            return data
        if not self._keys:
            raise MusterError(
                f"{path} is encrypted with SOPS, and the source has no key; give one with --age-key"
            )
        format = _FORMATS.get(Path(path).suffix.lower(), "binary")
        options = ["decrypt", f"--input-type={format}", f"--output-type={format}"]
        plain = await _sops(options, data, {"SOPS_AGE_KEY": self._keys}, f"cannot decrypt {path}")
        self._revealed |= _words(plain) - _words(data)
        return plain

    def scrub(self, text: str) -> str:
        return _WORD.sub(lambda word: "***" if self._reveals(word[0]) else word[0], text)

    def _reveals(self, word: str) -> bool:
        return any(secret in word for secret in self._revealed)


async def encrypt(data: bytes, recipients: Sequence[str], *, only_data: bool) -> bytes:
    """YAML. With `only_data`, the rest of a Secret stays readable."""
    options = ["encrypt", "--input-type=yaml", "--output-type=yaml", f"--age={','.join(recipients)}"]
    return await _sops(
        [*options, *(["--encrypted-regex=^(data|stringData)$"] * only_data)], data, {}, "cannot encrypt"
    )


async def _sops(options: Sequence[str], data: bytes, environment: Mapping[str, str], failure: str) -> bytes:
    program = await asyncio.to_thread(tools.pinned, "sops")
    with TemporaryDirectory(prefix="muster-sops-") as folder:
        # With its own, empty configuration, it looks for none in the folders above.
        (Path(folder) / ".sops.yaml").write_text("{}")
        (Path(folder) / "input").write_bytes(data)
        done = await run_confined(
            [str(program), *options, "input"], Path(folder), {"HOME": folder, **environment}
        )
    if done.returncode:
        # Its own message can quote the file or the key.
        causes = {
            b"MAC mismatch": "it was edited without sops",
            b"Could not decrypt value": "it was edited without sops",
            b"metadata not found": "it has encrypted values, but no sops metadata",
            b"Failed to get the data key": "it is encrypted to none of the source's age keys",
            b"recipient": "an age recipient is not valid",
        }
        cause = next((text for sign, text in causes.items() if sign in done.stderr), "sops cannot read it")
        raise MusterError(f"{failure}: {cause}")
    return done.stdout


def _words(data: bytes) -> set[str]:
    return {word for word in _WORD.findall(data.decode(errors="replace")) if len(word) >= _MIN_SECRET_LENGTH}
