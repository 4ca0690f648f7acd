"""A real S3 server, Garage, on loopback."""

import secrets
import subprocess
from contextlib import contextmanager

from obstore.store import S3Store

from muster.local.ports import free_port
from tests.support.hosts import packages
from tests.support.hosts.lab import wait_for


class S3Server:
    """`environment` has a credential for its bucket `backups`."""

    def __init__(self, port):
        self.port, self.endpoint = port, f"http://127.0.0.1:{port}"
        self.key_id, self.secret = f"GK{secrets.token_hex(12)}", secrets.token_hex(32)
        self.environment = {"AWS_ACCESS_KEY_ID": self.key_id, "AWS_SECRET_ACCESS_KEY": self.secret}
        credential = {"access_key_id": self.key_id, "secret_access_key": self.secret, "region": "us-east-1"}
        self._bucket = S3Store(
            "backups", endpoint=self.endpoint, client_options={"allow_http": True}, **credential
        )

    def paths(self, prefix):
        return sorted(meta["path"] for meta in self._bucket.list(prefix).collect())

    def read(self, path):
        return bytes(self._bucket.get(path).bytes())

    def write(self, path, content):
        self._bucket.put(path, content)

    def damage(self, path):
        """Flips one bit, and returns what was there."""
        whole = self.read(path)
        self.write(path, whole[:-40] + bytes([whole[-40] ^ 1]) + whole[-39:])
        return whole


@contextmanager
def running_s3(folder):
    folder.mkdir(exist_ok=True)
    server = S3Server(free_port())
    (folder / "garage.toml").write_text(f"""
        metadata_dir = "{folder}/meta"
        data_dir = "{folder}/data"
        db_engine = "sqlite"
        replication_factor = 1
        rpc_bind_addr = "127.0.0.1:{(rpc := free_port([server.port]))}"
        rpc_public_addr = "127.0.0.1:{rpc}"
        rpc_secret = "{secrets.token_hex(32)}"
        [s3_api]
        s3_region = "us-east-1"
        api_bind_addr = "127.0.0.1:{server.port}"
    """)
    command = [packages.garage(), "-c", folder / "garage.toml"]

    def garage(*arguments, check=True):
        done = subprocess.run([*command, *arguments], capture_output=True, text=True)
        assert done.returncode == 0 or not check, done.stderr
        return done.returncode == 0 and done.stdout

    with (folder / "log").open("w") as log, subprocess.Popen([*command, "server"], stderr=log) as process:
        try:
            wait_for(lambda: garage("status", check=False), "the S3 server")
            garage(
                "layout", "assign", "-z", "here", "-c", "10G", garage("node", "id", "-q").partition("@")[0]
            )
            garage("layout", "apply", "--version", "1")
            garage("bucket", "create", "backups")
            garage("key", "import", "--yes", server.key_id, server.secret)
            garage("bucket", "allow", "--read", "--write", "backups", "--key", server.key_id)
            yield server
        finally:
            process.kill()
