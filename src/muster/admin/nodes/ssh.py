"""Runs scripts as root on a machine, through the system's ssh. Secrets go on standard input, never in a command."""

import asyncio
import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from muster.errors import MusterError, UsageError

_TARGET = re.compile(r"(?:(\w[-.\w@]*)@)?(?:(\w[-.\w]*)|\[([0-9a-fA-F:.]+)\])(?::(\d{1,5}))?", re.ASCII)
# Many machines are reached at once, so ssh must not ask anything.
_OPTIONS = "BatchMode=yes", "ConnectTimeout=15", "ServerAliveInterval=15", "RemoteCommand=none"
_SSH_FAILED = 255
_CAUSES = {
    "IDENTIFICATION HAS CHANGED": (
        "its host key has changed; if the machine was reinstalled, remove the old key with `ssh-keygen -R`"
    ),
    "Host key verification failed": (
        "its host key is not known; connect with ssh once, or pass -o StrictHostKeyChecking=accept-new"
    ),
    "Permission denied": "it accepts none of your keys; load one with ssh-add, or name one with -i",
}


@dataclass(frozen=True)
class SshTarget:
    host: str
    user: str = ""
    port: int = 0

    @classmethod
    def parse(cls, text: str) -> Self:
        found = _TARGET.fullmatch(text.strip())
        if not found or not 0 < int(found[4] or 22) < 65536:
            shown = re.sub(r":[^@]*@", ":...@", text)[:80]
            raise UsageError(f"{shown!r} is not [USER@]HOST[:PORT]")
        return cls(found[2] or found[3], found[1] or "", int(found[4] or 0))

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return (f"{self.user}@" if self.user else "") + host + (f":{self.port}" if self.port else "")


@dataclass(frozen=True)
class SshSettings:
    arguments: Sequence[str] = ()  # For ssh. They come first, and so win.
    sudo_password: str = field(default="", repr=False)


class ScriptFailed(MusterError):
    pass


class RemoteHost:
    def __init__(self, target: SshTarget, settings: SshSettings) -> None:
        self.target, self._settings = target, settings
        self._sudo: tuple[list[str], bytes] | None = None

    async def run(self, script: str, input: bytes | Path = b"") -> str:
        """Returns its standard output, which a login script may have added to."""
        self._sudo = self._sudo or await self._way_to_root()
        prefix, password = self._sudo
        return await self._ssh([*prefix, "sh", "-c", script], password, input)

    async def _way_to_root(self) -> tuple[list[str], bytes]:
        """The words that go before a command, and what goes before its input."""
        ask = 'if [ "$(id -u)" = 0 ]; then echo root; elif ! command -v sudo; then echo none; '
        ask += "elif sudo -k -n true; then echo sudo; else echo password; fi"
        answer = (await self._ssh(["sh", "-c", ask])).split()[-1:]
        if answer in (["root"], ["sudo"]):
            return ["sudo", "-n"] if answer == ["sudo"] else [], b""
        if answer != ["password"]:
            raise MusterError("the user is not root, and the machine has no sudo")
        if not self._settings.sudo_password:
            raise MusterError("sudo wants a password, or does not allow this user; pass --ask-sudo-password")
        # With -k it reads the password each time, so that line never reaches the script.
        prefix, password = ["sudo", "-k", "-S", "-p", ""], f"{self._settings.sudo_password}\n".encode()
        try:
            await self._ssh([*prefix, "true"], password)
        except ScriptFailed:
            raise MusterError("sudo does not accept the password, or does not allow this user") from None
        return prefix, password

    async def _ssh(self, command: Sequence[str], *inputs: bytes | Path) -> str:
        target = self.target
        arguments = [*self._settings.arguments, "-T", *(f"-o{option}" for option in _OPTIONS)]
        arguments += [
            *(["-l", target.user] if target.user else []),
            *(["-p", str(target.port)] if target.port else []),
        ]
        pipe = asyncio.subprocess.PIPE
        try:
            process = await asyncio.create_subprocess_exec(
                "ssh",
                *arguments,
                "--",
                target.host,
                shlex.join(command),
                stdin=pipe,
                stdout=pipe,
                stderr=pipe,
            )
        except FileNotFoundError:
            raise MusterError("there is no ssh on PATH; install OpenSSH's client") from None
        assert process.stdin and process.stdout and process.stderr  # noqa: PT018
        try:
            _, output, errors = await asyncio.gather(
                _feed(process.stdin, inputs), process.stdout.read(), process.stderr.read()
            )
            await process.wait()
        finally:
            if process.returncode is None:
                process.kill()
                await process.wait()
        text = errors.decode(errors="replace").strip()
        last = text.rpartition("\n")[2].strip()[-500:] or f"it exited with {process.returncode}"
        if process.returncode == _SSH_FAILED:
            raise MusterError(next((cause for sign, cause in _CAUSES.items() if sign in text), last))
        if process.returncode:
            raise ScriptFailed(last)
        return output.decode(errors="replace")


async def _feed(stdin: asyncio.StreamWriter, inputs: Sequence[bytes | Path]) -> None:
    with suppress(ConnectionError):  # The exit status tells why.
        for content in inputs:
            if isinstance(content, bytes):
                stdin.write(content)
                continue
            with content.open("rb") as file:
                while data := file.read(1 << 20):
                    stdin.write(data)
                    await stdin.drain()
        await stdin.drain()
    stdin.close()
