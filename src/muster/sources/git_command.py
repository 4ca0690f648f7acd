"""Runs git with none of the machine's settings, and lets it reach one checked server and nothing else."""

import asyncio
import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from muster.errors import MusterError
from muster.kube.proxies import environment_proxy
from muster.sources import tools
from muster.sources.access import Access, Address
from muster.sources.addresses import check_proxied, resolve
from muster.sources.http import TooLarge
from muster.sources.sandbox import run_limited

MAX_PACK_BYTES = 512 * 1024 * 1024
_INHERITED = "PATH", "GIT_EXEC_PATH", "GIT_SSL_CAINFO"
_SETTINGS = {
    "gc.auto": "0",
    "maintenance.auto": "false",
    "fetch.unpackLimit": "1",  # One file for each fetch, so that the limit on files bounds it.
    "protocol.version": "2",
    "http.followRedirects": "false",
    "http.lowSpeedLimit": "1",
    "http.lowSpeedTime": "30",
}
_SSH_OPTIONS = """
BatchMode yes
ConnectTimeout 20
ServerAliveInterval 15
StrictHostKeyChecking yes
CheckHostIP no
UpdateHostKeys no
GlobalKnownHostsFile /dev/null
IdentitiesOnly yes
IdentityAgent none
PreferredAuthentications publickey
"""


async def git(
    repository: Path,
    arguments: Sequence[str],
    *,
    stdin: bytes = b"",
    settings: Mapping[str, str] | None = None,
    environment: Mapping[str, str] | None = None,
) -> subprocess.CompletedProcess[bytes]:
    """Settings go through the environment, where no other user sees a credential."""
    program = await asyncio.to_thread(tools.installed, "git")
    given = _SETTINGS | dict(settings or {})
    variables = {name: os.environ[name] for name in _INHERITED if name in os.environ} | {
        "GIT_DIR": str(repository),
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_TERMINAL_PROMPT": "0",
        "GIT_ALLOW_PROTOCOL": "",
        "GIT_CONFIG_COUNT": str(len(given)),
        "LC_ALL": "C",
    }
    for index, (key, value) in enumerate(given.items()):
        variables |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
    with TemporaryDirectory(prefix="muster-git-") as folder:
        variables |= {"HOME": folder, **(environment or {})}
        command = [str(program), *arguments]
        return await run_limited(command, Path(folder), variables, stdin=stdin, file_bytes=MAX_PACK_BYTES)


def output_of(process: subprocess.CompletedProcess[bytes], access: Access | None = None) -> bytes:
    if not process.returncode:
        return process.stdout
    text = (access or Access()).scrub(process.stderr[-10_000:].decode(errors="replace"))
    if "could not read Username" in text or "Authentication failed" in text:
        raise MusterError("the server wants other credentials, or has no such repository")
    if "Host key verification failed" in text:
        raise MusterError("the server's host key is not among the known hosts")
    if re.search(r"returned error: 30\d", text):
        raise MusterError("the server redirects; give the address that it leads to, which may end in .git")
    lines = (re.sub(r"^(fatal|error|remote): ", "", line) for line in text.partition("\n\n")[0].splitlines())
    raise MusterError(" ".join(" ".join(lines).split())[:400] or f"git ended with {process.returncode}")


async def git_remote(
    repository: Path, url: str, access: Access, options: Sequence[str], refs: Sequence[str]
) -> bytes:
    address, access = Address.of(url), access.on(url)
    settings, environment = dict[str, str](), {"GIT_ALLOW_PROTOCOL": address.scheme}
    with TemporaryDirectory(prefix="muster-keys-") as name:
        folder = Path(name)
        if address.scheme == "ssh":
            environment |= {
                "GIT_SSH": str(await _ssh_program(address, access, folder)),
                "GIT_SSH_VARIANT": "ssh",
            }
        else:
            settings = await _http_settings(url, access)
            if access.ca:
                (folder / "ca.crt").write_text(f"{access.ca}\n")
                environment["GIT_SSL_CAINFO"] = str(folder / "ca.crt")
        arguments = [*options, "--", url, *refs]
        done = await git(repository, arguments, settings=settings, environment=environment)
    if done.returncode and any(x.stat().st_size > MAX_PACK_BYTES for x in repository.glob("objects/pack/*")):
        raise TooLarge(f"the commit is more than {MAX_PACK_BYTES >> 20} MiB, which is the limit")
    return output_of(done, access)


async def _http_settings(url: str, access: Access) -> dict[str, str]:
    address = Address.of(url)
    settings = {"http.extraHeader": f"Authorization: {access.authorization}"} if access.authorization else {}
    if proxy := environment_proxy(url, os.environ):
        await check_proxied(address.host)
        return settings | {"http.proxy": proxy}
    found = await resolve(address.host)
    pinned = ",".join(f"[{ip}]" if ":" in ip else ip for ip in found)
    return settings | (
        {} if address.host in found else {"http.curloptResolve": f"{address.host}:{address.port}:{pinned}"}
    )


async def _ssh_program(address: Address, access: Access, folder: Path) -> Path:
    """ssh's configuration, made executable. Giving git a command with options would need a shell."""
    if not (access.identity and access.known_hosts):
        raise MusterError("SSH needs a key and the server's known hosts; give --ssh-key and --known-hosts")
    ssh, ip = await asyncio.to_thread(tools.installed, "ssh"), (await resolve(address.host))[0]
    alias = address.host if address.port == 22 else f"[{address.host}]:{address.port}"
    config = (
        f"#!{ssh} -F{_SSH_OPTIONS}HostName {ip}\nHostKeyAlias {alias}\n"
        f'IdentityFile "{folder}/identity"\nUserKnownHostsFile "{folder}/known_hosts"'
    )
    for name, text in {"identity": access.identity, "known_hosts": access.known_hosts, "ssh": config}.items():
        (folder / name).touch(0o700)
        (folder / name).write_text(f"{text}\n")
    return folder / "ssh"
