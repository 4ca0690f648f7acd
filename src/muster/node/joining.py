"""Enrolling this machine, and writing its configuration. Doing it again with the same name changes nothing."""

import asyncio
import time
from pathlib import Path

from msgspec.structs import replace

from muster.api.meta import Json
from muster.api.times import timestamp
from muster.bus import subjects
from muster.bus.keys import Key, expiry_of
from muster.bus.link import Link, Login, NoAnswer, NotAdmitted
from muster.bus.messages import REVOKED, Enrolment, Grant, Refusal, enrolment_text
from muster.bus.tokens import Token
from muster.errors import MusterError
from muster.formats import yaml
from muster.node import config_file
from muster.node.config import NodeConfig
from muster.node.files import replace_file
from muster.node.hosts import point_alias
from muster.node.identity import Identity, identity_file, load_identity, route
from muster.runtime.backoff import backoff


async def join(token: Token, file: Path, given: Json, *, timeout: float, force: bool = False) -> NodeConfig:
    """`given` are settings that override the file's. Nothing but a key is written until the hub has agreed."""
    old = config_file.read_settings(file) if file.exists() else {}
    settings = {"format": config_file.FORMAT, **old, "servers": token.servers, **given}
    oplog = settings.get("oplog") or {}
    if "stateDir" in given and isinstance(oplog, dict) and not oplog.get("dir"):
        settings["oplog"] = {**oplog, "dir": f"{given['stateDir']}/operations"}
    config = config_file.parse(settings, str(file))
    identity = load_identity(config.state_dir)
    if identity and identity.ca != token.ca:
        if not force:
            raise MusterError(
                f"this machine is the node {identity.name} of another hub; pass --force to leave it"
            )
        identity = None
    await _enrol(token, config, identity, time.monotonic() + timeout)
    _write_settings(file, old, settings)
    point_alias(config.hosts_file, config.proxy_server, config.state_dir)
    return config


async def _enrol(token: Token, config: NodeConfig, identity: Identity | None, deadline: float) -> None:
    """A new key is stored first, so that an answer that is lost can be asked for again."""
    pending = config.state_dir / "enrolling"
    if identity is None:
        identity = load_identity(pending)
        if identity is None or identity.ca != token.ca:
            identity = Identity(config.agent_id, Key.new().seed, token.ca)
            config.state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            identity.save(pending)
    try:
        jwt = await _ask(token, config, Key(identity.seed), deadline)
    except Refusal as refusal:
        if refusal.code != REVOKED:
            raise
        if (kept := load_identity(pending)) and kept.seed == identity.seed:
            _discard(pending)
        return await _enrol(token, config, None, deadline)
    replace(identity, name=config.agent_id, jwt=jwt).save(config.state_dir)
    return _discard(pending)


def _discard(pending: Path) -> None:
    if pending.exists():
        identity_file(pending).unlink(missing_ok=True)
        pending.rmdir()


async def _ask(token: Token, config: NodeConfig, key: Key, deadline: float) -> str:
    login, name = Login(Key(token.seed), token.jwt), config.agent_id
    proof = key.sign(enrolment_text(login.key.public, name))
    request, failures = Enrolment(name, key.public, proof, config.register_node), 0
    while True:
        connected = False
        try:
            async with Link(route(config, token.ca), login).once() as link:
                connected = True
                return (await link.ask(subjects.enrol(login.key.public), request, Grant)).jwt
        except NoAnswer as error:
            if isinstance(error, NotAdmitted) and (expiry := expiry_of(token.jwt)) < time.time():
                raise MusterError(
                    f"the token expired at {timestamp(expiry)}; get a new one from `muster node token`"
                ) from None
            if time.monotonic() >= deadline:
                raise MusterError(
                    f"{'the hub does not answer' if connected else 'cannot join'}: {error}"
                ) from None
        failures += 1
        await asyncio.sleep(backoff(failures, 0.1, 2))


def _write_settings(file: Path, old: Json, settings: Json) -> None:
    """Keys are added at the end, which keeps comments. If one must change, the old file is kept beside it."""
    if settings == old:
        return
    before = file.read_bytes() if file.exists() else b""
    added = yaml.dump({key: value for key, value in settings.items() if key not in old}).encode()
    text = before + (b"\n" if before and not before.endswith(b"\n") else b"") + added
    try:
        fits = yaml.load(text, str(file)) == settings
    except MusterError:
        fits = False
    if not fits:
        replace_file(file.with_name(f"{file.name}.old"), before)
        text = yaml.dump(settings).encode()
    replace_file(file, text, 0o644)
