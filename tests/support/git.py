"""Git repositories on real servers: git's own HTTP backend, and OpenSSH."""

import base64
import json
import os
import shutil
import socket
import ssl
import subprocess
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from muster.local.ports import free_port
from muster.sources import tools
from tests.support.hosts.lab import wait_for
from tests.support.needs import need

ENVIRONMENT = {
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_GLOBAL": os.devnull,
    **{f"GIT_{role}_NAME": "Test Author" for role in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{role}_EMAIL": "author@example.com" for role in ("AUTHOR", "COMMITTER")},
}


def run(*command, stdin=None, cwd=None, **environment):
    done = subprocess.run(
        [*map(str, command)],
        input=stdin,
        cwd=cwd,
        capture_output=True,
        text=True,
        env=os.environ | ENVIRONMENT | environment,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


class Repo:
    """A checkout that the server serves as it is, so a commit needs no push."""

    def __init__(self, folder, url):
        self.folder, self.url = folder, url
        folder.mkdir(parents=True)
        self.git("init", "--quiet", "--initial-branch=main")

    def git(self, *arguments, **environment):
        return run(tools.installed("git"), "-C", self.folder, *arguments, **environment)

    def write(self, files):
        """None deletes a file, a Path makes a link, and a list makes one document of each item."""
        for name, content in files.items():
            path = self.folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)
            if isinstance(content, Path):
                path.symlink_to(content)
            elif isinstance(content, dict | list):
                path.write_text(
                    "\n---\n".join(map(json.dumps, content if isinstance(content, list) else [content]))
                )
            elif content is not None:
                path.write_bytes(content if isinstance(content, bytes) else content.encode())

    def commit(self, files, message="Change it", *options, **environment):
        self.write(files)
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "-m", message, *options, **environment)
        return self.git("rev-parse", "HEAD")


class GitServer(ThreadingHTTPServer):
    """It serves each repository below its folder. With a `login`, it asks for that."""

    def __init__(self, folder, certificate=None):
        super().__init__(("127.0.0.1", 0), _Backend)
        self.folder, self.login, self.fetches, self.is_down = folder, "", 0, False
        self.authorizations = []
        self.url = f"{'https://localhost' if certificate else 'http://127.0.0.1'}:{self.server_port}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def repo(self, name="repo"):
        return Repo(self.folder / name, f"{self.url}/{name}")


class _Backend(BaseHTTPRequestHandler):
    def do_GET(self):
        server, given = self.server, self.headers.get("Authorization", "")
        body, (path, _, query) = (
            self.rfile.read(int(self.headers.get("Content-Length", 0))),
            self.path.partition("?"),
        )
        server.authorizations.append(given)
        if server.is_down:  # As some proxies do, it repeats what it was sent.
            return self._answer(503, {"Content-Type": "text/plain"}, f"down; you sent {given}".encode())
        if server.login and given != f"Basic {base64.b64encode(server.login.encode()).decode()}":
            return self._answer(401, {"WWW-Authenticate": 'Basic realm="git"'}, b"")
        variables = {
            "GIT_PROJECT_ROOT": str(server.folder),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
        }
        command = [tools.installed("git"), "http-backend"]
        output = subprocess.run(
            command, input=body, capture_output=True, env=os.environ | ENVIRONMENT | variables
        ).stdout
        head, _, content = output.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().split("\r\n"))
        server.fetches += b"packfile" in content
        return self._answer(int(headers.pop("Status", "200")[:3]), headers, content)

    do_POST = do_GET

    def _answer(self, status, headers, content):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


def ssh_key(path):
    run(tools.installed("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", path)
    return path


@contextmanager
def ssh_server(folder):
    """Yields its address, a key that it accepts, and its line for known_hosts."""
    folder.mkdir()
    port, key, host_key = free_port(), ssh_key(folder / "key"), ssh_key(folder / "host")
    settings = {
        "ListenAddress": f"127.0.0.1:{port}",
        "HostKey": host_key,
        "AuthorizedKeysFile": f"{key}.pub",
        "AuthenticationMethods": "publickey",
        "AcceptEnv": "GIT_PROTOCOL",
        "PidFile": "none",
        "StrictModes": "no",
        "PerSourcePenalties": "no",
    }
    (folder / "config").write_text("".join(f"{name} {value}\n" for name, value in settings.items()))
    # In namespaces of its own it runs as the user git, whom this machine need not have.
    shell = shutil.which("git-shell") or tools.installed("git").with_name("git-shell")
    (folder / "passwd").write_text(f"git:*:1000:1000::{folder}:{shell}\n")
    namespaces = "unshare", "--map-user=1000", "--map-group=1000", "--keep-caps", "--mount"
    need(subprocess.run([*namespaces, "true"]).returncode == 0, "user namespaces, to run sshd")
    script = 'mount --bind "$0/passwd" /etc/passwd && exec "$1" -D -e -f "$0/config"'
    command = [*namespaces, "sh", "-c", script, folder, tools.fetched("ssh").with_name("sshd")]

    def listens():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    with (folder / "log").open("w") as log, subprocess.Popen(command, stderr=log) as server:
        try:
            wait_for(listens, "sshd")
            known = f"[localhost]:{port} {Path(f'{host_key}.pub').read_text()}"
            yield f"ssh://git@localhost:{port}", key, known
        finally:
            server.kill()
