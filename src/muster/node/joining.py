"""Enrols this machine, and writes its configuration. Repeating it with the same name changes nothing."""

import time
from pathlib import Path

from msgspec.structs import replace

from muster import clock
from muster.api.meta import Json
from muster.api.reasons import node as reasons
from muster.api.times import timestamp
from muster.bus import subjects
from muster.bus.keys import Key, expiry_of
from muster.bus.link import AuthenticationFailed, Login, NatsLink, NoReply
from muster.bus.messages import CredentialGrant, EnrolmentRequest, RequestRejected, enrolment_text
from muster.bus.tokens import NodeToken
from muster.errors import MusterError
from muster.formats import yaml
from muster.node import config_file
from muster.node.files import replace_file
from muster.node.hosts_file import update_alias
from muster.node.identity import Identity, identity_file, load_identity, route
from muster.node.settings import NodeConfig
from muster.runtime.backoff import backoff


async def join(
    token: NodeToken, file: Path, overrides: Json, *, timeout: float, force: bool = False
) -> NodeConfig:
    """`overrides` replace the file's values, and None removes one. Until the hub accepts, only a key is written."""
    old = config_file.read_values(file) if file.exists() else {}
    values = {"format": config_file.FORMAT, **old, "servers": token.servers, **overrides}
    values = {key: value for key, value in values.items() if overrides.get(key, "") is not None}
    oplog = values.get("oplog") or {}
    if "stateDir" in overrides and isinstance(oplog, dict) and not oplog.get("dir"):
        values["oplog"] = {**oplog, "dir": f"{overrides['stateDir']}/operations"}
    config = config_file.parse(values, str(file))
    identity = load_identity(config.state_dir)
    if identity and identity.ca != token.ca:
        if not force:
            raise MusterError(
                f"this machine is the node {identity.name} of another hub; pass --force to leave it"
            )
        identity = None
    await _enrol(token, config, identity, clock.monotonic() + timeout)
    _write_config(file, old, values)
    update_alias(config.hosts_file, config.proxy_server, config.state_dir)
    return config


async def _enrol(token: NodeToken, config: NodeConfig, identity: Identity | None, deadline: float) -> None:
    """A new key is stored first, so that the request can be repeated if the reply is lost."""
    pending = config.state_dir / "enrolling"
    if identity is None:
        identity = load_identity(pending)
        if identity is None or identity.ca != token.ca:
            identity = Identity(config.agent_id, Key.new().seed, token.ca)
            config.state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            identity.save(pending)
    try:
        jwt = await _request_jwt(token, config, Key(identity.seed), deadline)
    except RequestRejected as rejection:
        if rejection.reason != reasons.REVOKED:
            raise
        if (stored := load_identity(pending)) and stored.seed == identity.seed:
            _discard(pending)
        return await _enrol(token, config, None, deadline)
    replace(identity, name=config.agent_id, jwt=jwt).save(config.state_dir)
    return _discard(pending)


def _discard(pending: Path) -> None:
    if pending.exists():
        identity_file(pending).unlink(missing_ok=True)
        pending.rmdir()


async def _request_jwt(token: NodeToken, config: NodeConfig, key: Key, deadline: float) -> str:
    login, name = Login(Key(token.seed), token.jwt), config.agent_id
    proof = key.sign(enrolment_text(login.key.public, name))
    request, failures = EnrolmentRequest(name, key.public, proof, config.register_node), 0
    while True:
        connected = False
        try:
            async with NatsLink(route(config, token.ca), login).connect_once() as link:
                connected = True
                return (await link.ask(subjects.enrol(login.key.public), request, CredentialGrant)).jwt
        except NoReply as error:
            if isinstance(error, AuthenticationFailed) and (expiry := expiry_of(token.jwt)) < time.time():
                raise MusterError(
                    f"the token expired at {timestamp(expiry)}; get a new one from `muster node token`"
                ) from None
            if clock.monotonic() >= deadline:
                raise MusterError(
                    f"{'the hub does not answer' if connected else 'cannot join'}: {error}"
                ) from None
        failures += 1
        await clock.sleep(backoff(failures, 0.1, 2))


def _write_config(file: Path, old: Json, values: Json) -> None:
    """Appends new keys, which preserves comments. If a value must change, the old file is kept as FILE.old."""
    if values == old:
        return
    before = file.read_bytes() if file.exists() else b""
    added = yaml.dump({key: value for key, value in values.items() if key not in old}).encode()
    text = before + (b"\n" if before and not before.endswith(b"\n") else b"") + added
    try:
        appendable = yaml.load(text, str(file)) == values
    except MusterError:
        appendable = False
    if not appendable:
        replace_file(file.with_name(f"{file.name}.old"), before)
        text = yaml.dump(values).encode()
    is_private = "@" in str(values.get("httpProxy"))
    if is_private and file.exists():
        file.chmod(0o600)
    replace_file(file, text, 0o600 if is_private else 0o644)
