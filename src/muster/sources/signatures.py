"""Checks signatures with the real git, gpg and cosign. None of them gets the network, and only given keys count."""

import asyncio
import hashlib
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from muster.api.reasons import source as reasons
from muster.errors import MusterError
from muster.sources import tools
from muster.sources.git_command import git
from muster.sources.sandbox import run_confined, run_limited
from muster.sources.tree import write_files

_PGP = re.compile(r"-----BEGIN PGP PUBLIC KEY BLOCK-----.*?-----END PGP PUBLIC KEY BLOCK-----", re.DOTALL)
_PEM = re.compile(r"-----BEGIN PUBLIC KEY-----.*?-----END PUBLIC KEY-----", re.DOTALL)
_SSH = re.compile(r"(?m)^(?:[^#\s]\S* +)?((?:sk-)?(?:ssh|ecdsa)-\S+ +[A-Za-z0-9+/=]+)")
_COSIGN_OPTIONS = "--key=key.pub", "--insecure-ignore-tlog"


class Unsigned(MusterError):
    reason = reasons.UNSIGNED


def has_key(text: str) -> bool:
    return any(pattern.search(text) for pattern in (_PGP, _PEM, _SSH))


async def verify_git(repository: Path, commit: str, named: str, trusted: Sequence[str]) -> None:
    """The commit must be signed, or the tag through which it was `named`."""
    with TemporaryDirectory(prefix="muster-keys-") as name:
        folder = Path(name)
        (folder / "signers").write_text("".join(f"* {key}\n" for key in _SSH.findall("\n".join(trusted))))
        settings = {
            "gpg.ssh.allowedSignersFile": str(folder / "signers"),
            "gpg.ssh.program": str(await asyncio.to_thread(tools.installed, "ssh-keygen")),
            "gpg.program": await _with_pgp_keys(folder, trusted),
            "gpg.x509.program": str(folder / "missing"),
        }
        for check in [["verify-commit", commit], *([["verify-tag", named]] if named != commit else [])]:
            if not (
                await git(repository, check, settings=settings, environment={"GNUPGHOME": name})
            ).returncode:
                return
    raise Unsigned(f"the commit {commit[:7]} is not signed by a trusted key")


async def verify_provenance(chart: bytes, provenance: bytes, trusted: Sequence[str], what: str) -> None:
    """`provenance` is what `helm package --sign` writes."""
    with TemporaryDirectory(prefix="muster-keys-") as name:
        if _PGP.search("\n".join(trusted)):
            command = [await _with_pgp_keys(Path(name), trusted), "--status-fd=2", "--decrypt"]
            done = await run_limited(command, Path(name), {"GNUPGHOME": name}, stdin=provenance)
            signed = re.findall(rb"(?m)^ +\S+\.tgz: sha256:([0-9a-f]{64})\s*$", done.stdout)
            is_good = not done.returncode and re.search(rb"(?m)^\[GNUPG:\] GOODSIG ", done.stderr)
            if is_good and hashlib.sha256(chart).hexdigest().encode() in signed:
                return
    raise Unsigned(f"{what} is not signed by a trusted key")


async def cosign_signs(payload: bytes, signature: str, trusted: Sequence[str]) -> bool:
    """For a signature as cosign 2 stores it."""
    files = {"payload": payload, "signature": signature.encode()}
    return await _cosign(
        ["verify-blob", *_COSIGN_OPTIONS, "--signature=signature", "payload"], files, trusted
    )


async def cosign_attests(manifest: bytes, bundle: bytes, trusted: Sequence[str]) -> bool:
    """For a bundle as cosign 3 stores it."""
    options = "--bundle=bundle", "--type=https://sigstore.dev/cosign/sign/v1"
    files = {"manifest": manifest, "bundle": bundle}
    return await _cosign(["verify-blob-attestation", *_COSIGN_OPTIONS, *options, "manifest"], files, trusted)


async def _cosign(arguments: Sequence[str], files: Mapping[str, bytes], trusted: Sequence[str]) -> bool:
    for key in _PEM.findall("\n".join(trusted)):
        program = await asyncio.to_thread(tools.pinned, "cosign")
        with TemporaryDirectory(prefix="muster-cosign-") as name:
            write_files({**files, "key.pub": key.encode()}, Path(name))
            if not (await run_confined([str(program), *arguments], Path(name), {"HOME": name})).returncode:
                return True
    return False


async def _with_pgp_keys(folder: Path, trusted: Sequence[str]) -> str:
    """Makes the folder a home for gpg, and returns that program. Without any such key, nothing can run in its place."""
    if not (keys := _PGP.findall("\n".join(trusted))):
        return str(folder / "missing")
    program = str(await asyncio.to_thread(tools.installed, "gpg"))
    (folder / "gpg.conf").write_text("batch\nno-autostart\nno-auto-key-retrieve\nno-auto-check-trustdb\n")
    (folder / "common.conf").touch()  # Or a new home would keep its keys in a daemon.
    given = "\n".join(keys).encode()
    if (await run_limited([program, "--import"], folder, {"GNUPGHOME": str(folder)}, stdin=given)).returncode:
        raise MusterError("a trusted PGP key cannot be read")
    return program
