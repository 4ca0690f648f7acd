"""Backup stores, on a real S3 server, with the hub's own RBAC."""

import asyncio
import gzip
import ssl
from contextlib import suppress

import pytest
from prometheus_client import REGISTRY

from muster.admin.backup.stores import remove_store
from muster.api.backup_store import BACKED_UP, BACKUP_STORES, BackupStoreSpec, store_secret
from muster.api.builtin import SECRETS
from muster.api.cluster import HUB_NAMESPACE
from muster.api.node import NAMESPACE
from muster.api.times import timestamp
from muster.backups import transfer
from muster.backups.bucket import Bucket, StoreCredentials, new_key
from muster.backups.records import BackupRecord
from muster.errors import MusterError
from muster.install.accounts import NAME
from muster.install.process_rbac import hub_account
from muster.kube.access import subject_is_allowed
from tests.support.commands import muster
from tests.support.waiting import eventually, reaches, unique


@pytest.fixture
def hub_groups():
    return ("backups",)


def bucket_of(s3, prefix, key=None):
    spec = BackupStoreSpec(f"s3://backups/{prefix}", s3.endpoint)
    return Bucket(spec, StoreCredentials(s3.key_id, s3.secret, key or new_key()))


async def put(bucket, series, name, file, time=0, scheduled=True):
    path, access = await bucket.for_writing(
        series, BackupRecord(name, timestamp(time), "here", "1", scheduled)
    )
    transfer.send(access, {"folder/file": file})
    return path


async def test_a_backup_is_unreadable_in_the_bucket_and_a_damaged_one_unpacks_nothing(s3, tmp_path):
    bucket, file, out = bucket_of(s3, prefix := unique("p")), tmp_path / "file", tmp_path / "out"
    file.write_bytes(content := b"the secret " * 20000)
    out.mkdir()
    path = await put(bucket, "hub/a", "one", file)
    ((stored,), _), data = await bucket.backups(), f"{prefix}/{path}.tar.gz.age"
    assert all(s3.read(name).startswith(b"age-encryption.org/") for name in s3.paths(prefix))
    assert await bucket_of(s3, prefix).backups() == ([], [path])

    whole = s3.damage(data)
    for damaged in (s3.read(data), whole[:-1], whole[:100], b""):
        s3.write(data, damaged)
        with pytest.raises(MusterError, match="is damaged"):
            transfer.receive(await bucket.for_reading(stored), out)
        assert list(out.iterdir()) == []
    s3.write(data, whole)
    transfer.receive(await bucket.for_reading(stored), out)
    assert (out / "folder/file").read_bytes() == content


async def test_a_backup_that_does_not_read_back_is_never_listed(s3, tmp_path):
    bucket = bucket_of(s3, unique("p"))
    (file := tmp_path / "file").write_text("one")
    await put(bucket, "hub/a", "one", file)
    _, access = await bucket.for_writing("hub/a", BackupRecord("two", timestamp(), "here", "1", True))
    access.read_url = (await bucket.for_reading((await bucket.backups())[0][0])).read_url
    with pytest.raises(MusterError, match="is damaged"):
        transfer.send(access, {"file": file})
    assert [backup.record.name for backup in (await bucket.backups())[0]] == ["one"]


async def test_retention_deletes_only_old_scheduled_backups_of_its_own_series_and_key(s3, tmp_path, clock):
    bucket, file = bucket_of(s3, prefix := unique("p")), tmp_path / "file"
    file.write_text("x")
    old = await put(bucket, "hub/a", "old", file, 1)
    for time, name in enumerate(["kept", "twice", "twice"], 2):
        await put(bucket, "hub/a", name, file, time)
    await put(bucket, "hub/a", "manual", file, scheduled=False)
    await put(bucket, "hub/ab", "of-another-hub", file)
    await put(bucket_of(s3, prefix), "hub/a", "with-another-key", file)
    s3.write(f"{prefix}/hub/a/notes.txt", b"mine")
    s3.write(unfinished := f"{prefix}/hub/a/unfinished.abcdef.tar.gz.age", b"x")
    expected = [path for path in s3.paths(prefix) if old not in path]

    await bucket.apply_retention("hub/a", 2)
    assert s3.paths(prefix) == expected
    clock.advance(3 * 86400)
    await bucket.apply_retention("hub/a", 2)
    assert s3.paths(prefix) == [path for path in expected if path != unfinished]


@pytest.fixture
async def store(hub, hub_plane, s3, tmp_path, monkeypatch):
    """The name of a store, and the command that adds it."""
    for variable, value in s3.environment.items():
        monkeypatch.setenv(variable, value)
    monkeypatch.setenv("KUBECONFIG", str(hub_plane.kubeconfig))
    name = unique("s")
    yield (
        name,
        ["store", "add", name, f"s3://backups/{name}", "--endpoint", s3.endpoint, "--key", tmp_path / "key"],
    )
    if found := await hub.find(BACKUP_STORES, name):
        await remove_store(hub, found)


async def test_a_store_that_does_not_work_is_refused_before_anything_is_saved(
    store, hub, s3, tmp_path, monkeypatch
):
    name, add = store
    assert "there is no such bucket" in await muster(*add[:3], "s3://typo", *add[4:], status=1)
    assert "connection refused" in await muster(*add, "--endpoint=http://127.0.0.1:1", status=1)
    assert "the region is wrong" in await muster(*add, "--region=mars", status=1)
    assert "at least 1m" in await muster(*add, "--every=1s", status=2)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong-secret")
    said = await muster(*add, status=1)
    assert "the secret access key is wrong" in said
    assert "wrong-secret" not in said
    assert not (tmp_path / "key").exists()
    assert await hub.find(BACKUP_STORES, name) is None
    assert await hub.find(SECRETS, store_secret(name), NAMESPACE) is None


@pytest.mark.slow
async def test_the_hub_backs_itself_up_on_schedule_and_reports_a_failure(
    store, running_hub, hub, s3, clock, tmp_path
):
    (name, add), seen = store, set()

    def metric(kind):
        return REGISTRY.get_sample_value(f"muster_backup_{kind}", {"kind": "hub", "name": name})

    async def is_new():
        found = await reaches(hub, BACKUP_STORES, name, "", BACKED_UP)
        return found.status.last_backup not in seen and found.status.last_backup

    await muster(*add, "--every=1h", "--keep=2")
    for _ in range(3):
        seen.add(newest := await eventually(is_new))
        if len(seen) < 3:
            clock.advance(3601)
    await eventually(lambda: len(s3.paths(name)) == 4)
    assert min(seen) not in await muster("store", "backups", name)
    assert metric("ok") == 1
    assert abs(metric("timestamp_seconds") - clock.now()) < 600

    without_hub = [*add[3:], "--kubeconfig=/nonexistent"]
    await muster("store", "download", without_hub[0], newest, *without_hub[1:], "-o", tmp_path / "out")
    assert name.encode() in gzip.decompress((tmp_path / "out/hub.backup").read_bytes())
    (other := tmp_path / "other").write_text(new_key())
    assert "opens none" in await muster("store", "backups", *without_hub, "--key", other, status=1)
    assert "has another key" in await muster(*add, "--key", other, status=1)

    await hub.patch(SECRETS, store_secret(name), NAMESPACE, {"data": {"secretAccessKey": b"revoked"}})
    clock.advance(3601)
    await reaches(hub, BACKUP_STORES, name, "", BACKED_UP, "False", "Failed")
    assert metric("ok") == 0
    assert "secret access key is wrong" in await muster("store", "list")
    assert len(s3.paths(name)) == 4
    await muster(*add)
    await eventually(is_new)

    assert "pass --yes" in await muster("store", "remove", name, status=2)
    await muster("store", "remove", name, "--yes")
    await eventually(lambda: metric("ok") is None)

    async def has_lost_access():
        return not await subject_is_allowed(
            hub, {"user": hub_account(NAME, HUB_NAMESPACE).user}, verb="list", resource="secrets"
        )

    await eventually(has_lost_access)
    assert len(s3.paths(name)) == 4


async def test_a_server_with_its_own_ca_is_trusted_only_with_that_ca(store, s3, hub_plane, tmp_path):
    async def relay(reader, writer):
        async def copy(source, sink):
            with suppress(OSError):
                while data := await source.read(1 << 16):
                    sink.write(data)
            sink.close()

        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", s3.port)
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    (name, add), tls = store, ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*hub_plane.certificates.issue("s3", ["127.0.0.1"]))
    (ca := tmp_path / "ca.crt").write_bytes(hub_plane.connection.ca)
    async with await asyncio.start_server(relay, "127.0.0.1", 0, ssl=tls) as server:
        add += [f"--endpoint=https://127.0.0.1:{server.sockets[0].getsockname()[1]}", "--every=never"]
        assert "unknown CA" in await muster(*add, status=1)
        await muster(*add, "--ca", ca)
        await muster("backup", "by-hand", "--store", name)
        assert "by-hand" in await muster("store", "backups", name)
