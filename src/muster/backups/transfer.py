"""Moves one backup to or from storage, as a gzipped tar in age's encryption. It blocks.

It works with signed URLs and a key for that backup alone, so a node gets no access to anything else in the store.
"""

import shutil
import tarfile
import tempfile
from collections.abc import Mapping
from pathlib import Path

import pyrage

from muster.api.meta import Model
from muster.errors import MusterError
from muster.kubeadm.packages.bundle import add_to_tar, checksum
from muster.runtime.one_shot import run_request
from muster.sources.downloads import open_url, put_file, retrying

MAX_BYTES = 5 << 30  # The most that S3 takes in one request.


class Transfer(Model):
    key: str  # An age identity.
    read_url: str
    ca: str = ""
    write_url: str = ""
    record_url: str = ""
    record: bytes = b""  # Written last, so that only a verified backup has one.


class TransferRequest(Model):
    """Sends `files` and folders, by their names in the backup. Without any, it receives into `folder`."""

    transfer: Transfer
    folder: str
    files: dict[str, str] = {}


def files_under(paths: Mapping[str, Path]) -> dict[str, Path]:
    """The files among and below these, by their names in the backup."""
    return {
        str(name / file.relative_to(path)): file
        for name, path in paths.items()
        for file in sorted([path, *path.rglob("*")])
        if file.is_file()
    }


def send(transfer: Transfer, files: Mapping[str, Path], scratch: Path | None = None) -> None:
    with tempfile.TemporaryDirectory(dir=scratch, prefix=".transfer-") as folder:
        plain, encrypted = Path(folder, "plain"), Path(folder, "encrypted")
        with tarfile.open(plain, "w:gz", compresslevel=3) as tar:
            for name, file in files.items():
                add_to_tar(tar, name, file)
        recipient = pyrage.x25519.Identity.from_str(transfer.key).to_public()
        pyrage.encrypt_file(str(plain), str(encrypted), [recipient])
        if encrypted.stat().st_size > MAX_BYTES:
            raise MusterError(f"the compressed backup is over the limit of {MAX_BYTES >> 30} GiB")
        retrying(lambda: put_file(transfer.write_url, encrypted, transfer.ca))
        written = checksum(plain)
        if checksum(_download(transfer, Path(folder))) != written:
            raise MusterError("the store returns another backup than the one that was written")
        encrypted.write_bytes(transfer.record)
        retrying(lambda: put_file(transfer.record_url, encrypted, transfer.ca))


def receive(transfer: Transfer, folder: Path) -> None:
    """Nothing is unpacked unless the whole backup decrypts."""
    with (
        tempfile.TemporaryDirectory(dir=folder, prefix=".transfer-") as scratch,
        tarfile.open(_download(transfer, Path(scratch))) as tar,
    ):
        for entry in tar:
            target, source = folder / entry.name, tar.extractfile(entry) if entry.isreg() else None
            if source is None or not target.resolve().is_relative_to(folder.resolve()):
                raise MusterError(f"the backup holds {entry.name!r}, which does not belong in it")
            target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            target.touch(0o600)
            with target.open("wb") as file:
                shutil.copyfileobj(source, file)


def _download(transfer: Transfer, folder: Path) -> Path:
    plain, encrypted = folder / "plain", folder / "encrypted"

    def save() -> None:
        with open_url(transfer.read_url, transfer.ca) as source, encrypted.open("wb") as file:
            shutil.copyfileobj(source, file)

    retrying(save)
    try:
        pyrage.decrypt_file(str(encrypted), str(plain), [pyrage.x25519.Identity.from_str(transfer.key)])
    except (pyrage.DecryptError, OSError) as error:
        if getattr(error, "errno", None):
            raise
        raise MusterError(f"the backup in the store is damaged ({error}); use another") from None
    return plain


def _carry_out(request: TransferRequest) -> None:
    if request.files:
        files = files_under({name: Path(path) for name, path in request.files.items()})
        send(request.transfer, files, Path(request.folder))
    else:
        receive(request.transfer, Path(request.folder))


if __name__ == "__main__":
    run_request(TransferRequest, _carry_out)
