"""Bare test hosts: they have a real sshd and sudo, and no Python."""

import os
import stat
import subprocess
from pathlib import Path

from tests.support.hosts.lab import wait_for

SUDO_PASSWORD = "it's a pass word"
_UNIT = "[Service]\nExecStart=/usr/sbin/sshd -D -e\nRuntimeDirectory=sshd\nKillMode=process\n"
_PAM = "auth required pam_unix.so nodelay\naccount required pam_permit.so\nsession required pam_permit.so\n"


class SshAccess:
    """A user's key, known hosts and config. The users are root, `ops` with a free sudo, and `admin` with a password."""

    def __init__(self, lab, folder):
        self._lab, self._key, self.known_hosts = lab, folder / "id", folder / "known_hosts"
        _new_key(self._key)
        self.known_hosts.touch()
        settings = [
            f"IdentityFile {self._key}",
            f"UserKnownHostsFile {self.known_hosts}",
            "IdentityAgent none",
        ]
        (folder / "ssh_config").write_text(
            "\n".join([*settings, "GlobalKnownHostsFile /dev/null", "UpdateHostKeys no", ""])
        )
        self.options = ["-F", folder / "ssh_config"]

    def host(self, name, address=None, known=True):
        host = self._lab.host(name, address, self._prepare)
        host.run("systemctl", "start", "sshd")
        wait_for(lambda: ":22 " in host.run("ss", "-ltn").stdout, "sshd")
        if known:
            self.trust(host)
        return host

    def trust(self, host):
        others = [
            line
            for line in self.known_hosts.read_text().splitlines(True)
            if not line.startswith(f"{host.address} ")
        ]
        self.known_hosts.write_text(
            "".join([*others, f"{host.address} {host.path('/etc/ssh/host_key.pub').read_text()}"])
        )

    def _prepare(self, host):
        users = {"ops": 1000, "admin": 1001, "sshd": 100}
        hashed = subprocess.run(
            ["openssl", "passwd", "-6", "-stdin"], input=SUDO_PASSWORD, capture_output=True, text=True
        )
        with host.path("/etc/passwd").open("a") as passwd:
            passwd.writelines(f"{name}:x:{id}:65534::/:/bin/sh\n" for name, id in users.items())
        host.write(
            "/etc/shadow",
            "".join(f"{name}:{hashed.stdout.strip()}:1:0:99999:7:::\n" for name in ("root", *users)),
        )
        host.write("/etc/pam.d/sudo", _PAM)
        host.write(
            "/etc/sudoers",
            "ops ALL=(ALL) NOPASSWD: ALL\nadmin ALL=(ALL) ALL\nDefaults secure_path=/usr/sbin:/usr/bin\n",
        )
        host.path("/etc/sudoers").chmod(0o440)
        host.write("/etc/ssh/keys", self._key.with_suffix(".pub").read_text())
        host.write(
            "/etc/ssh/sshd_config",
            "HostKey /etc/ssh/host_key\nAuthorizedKeysFile /etc/ssh/keys\nStrictModes no\n",
        )
        host.write("/etc/systemd/system/sshd.service", _UNIT)
        _new_key(host.path("/etc/ssh/host_key"))
        (host.folder / "upper/bin").mkdir()
        for python in Path("/usr/bin").glob(
            "python*"
        ):  # A device 0:0 hides a file of the overlay's lower layers.
            os.mknod(host.folder / "upper/bin" / python.name, stat.S_IFCHR, 0)


def _new_key(path):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path], check=True)
