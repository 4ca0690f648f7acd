"""source add, update and remove."""

from typing import TYPE_CHECKING

from muster.cli.options import Commands, command, option, text
from muster.cli.output import note, say
from muster.cli.release.flags import spec_duration
from muster.cli.source.flags import KEYS, SourceOptions, WaitingSourceOptions, key_option, read_key
from muster.errors import MusterError, UsageError
from muster.text import listed

if TYPE_CHECKING:
    from muster.api.source import SourceSpec, SourceType

TYPES: dict[str, "SourceType"] = {"git": "Git", "oci": "OCI", "helm": "Helm"}
NONE = "-"
_CREDENTIALS = "username", "password", "bearerToken", "identity", "known_hosts", "ca.crt"


def register(commands: Commands) -> None:
    examples = """
        muster source add apps https://git.example.com/shop/apps.git --username ci --password-file token.txt
        muster source add fleet git@git.example.com:ops/fleet.git --ssh-key key --known-hosts hosts --sync fleet
        muster source add base oci://registry.example.com/shop/base --ref 1.x --trust-key cosign.pub
        muster source add charts https://charts.example.com
    """
    command(commands, "add", add, examples)
    command(
        commands,
        "update",
        update,
        "muster source update apps --ref v2.x\nmuster source update fleet --sync -",
    )
    command(commands, "remove", remove, "muster source remove apps")


class SpecOptions(WaitingSourceOptions):
    type: str | None = option(
        "--type", choices=list(TYPES), help="helm is a chart repository (default: found out)"
    )
    ref: str | None = option(
        "--ref", type=text, metavar="REF", help="a branch, tag, commit, digest or version range"
    )
    interval: str | None = option(
        "--interval", type=spec_duration, metavar="TIME", help="the time between polls (default: 1m)"
    )
    sync: str | None = option(
        "--sync", type=text, metavar="PATH", help="make the definitions in this folder the fleet's"
    )
    plain_http: bool = option("--plain-http", action="store_true", help="reach an OCI registry without TLS")
    username: str | None = option(
        "--username", section=KEYS, type=text, metavar="NAME", help="the user for HTTP"
    )
    password: str | None = key_option("--password-file", "that user's password or access token")
    token: str | None = key_option("--token-file", "a bearer token, in place of those two")
    ssh_key: str | None = key_option("--ssh-key", "a private key without a passphrase")
    known_hosts: str | None = key_option("--known-hosts", "the SSH server's keys, which are required")
    ca: str | None = key_option("--ca-file", "the CA of the server's certificate")
    secret: str | None = option(
        "--secret", section=KEYS, type=text, metavar="NAME", help="a Secret that has all those"
    )
    trusted: list[str] = key_option(
        "--trust-key", "require a signature by this SSH, PGP or cosign key; repeatable", repeated=True
    )
    age_keys: list[str] = key_option(
        "--age-key", "decrypt SOPS files with this key; repeatable", repeated=True
    )
    webhook_secret: str | None = key_option(
        "--webhook-secret-file", "take webhooks that are signed with this"
    )

    def read_keys(self) -> dict[str, bytes | None]:
        """Any credential replaces them all."""
        from muster.sources.access import text_in
        from muster.sources.signatures import has_key

        files = self.password, self.token, self.ssh_key, self.known_hosts, self.ca
        given = [
            self.username.encode() if self.username else None,
            *(read_key(x) if x else None for x in files),
        ]
        if self.secret and any(given):
            raise UsageError("--secret cannot go with other credentials")
        if self.username and not self.password:
            raise UsageError("--username needs --password-file")
        keys = dict(zip(_CREDENTIALS, given, strict=True)) if any(given) else {}
        for name, paths in ("trusted.pub", self.trusted), ("sops.agekey", self.age_keys):
            texts = [text_in({path: read_key(path)}, path) for path in paths]
            for path, key in zip(paths, texts, strict=True):
                if name == "trusted.pub" and (not has_key(key) or "PRIVATE KEY" in key):
                    raise MusterError(
                        f"{path} is not a public key of SSH, of cosign, or of PGP in ASCII armor"
                    )
                if name == "sops.agekey" and "AGE-SECRET-KEY-" not in key:
                    raise MusterError(f"{path} is not a secret key of age")
            keys |= {name: "\n".join(texts).encode()} if texts else {}
        return keys | ({"token": read_key(self.webhook_secret)} if self.webhook_secret else {})

    def applied_to(self, spec: "SourceSpec", keys: dict[str, bytes | None]) -> "SourceSpec":
        from msgspec.structs import replace

        from muster.admin.sources.lifecycle import own_secret
        from muster.api.source import SOURCES, Sync

        def secret(key: str, before: str) -> str:
            return own_secret(SOURCES, self.name) if key in keys else before

        return replace(
            spec,
            type=TYPES[self.type] if self.type else spec.type,
            ref="" if self.ref == NONE else self.ref or spec.ref,
            interval=self.interval or spec.interval,
            sync=None if self.sync == NONE else Sync(self.sync) if self.sync else spec.sync,
            plain_http=self.plain_http or spec.plain_http,
            credentials=self.secret or secret("password", spec.credentials),
            trusted_keys=secret("trusted.pub", spec.trusted_keys),
            decryption_keys=secret("sops.agekey", spec.decryption_keys),
            webhook_secret=secret("token", spec.webhook_secret),
        )


class AddOptions(SpecOptions):
    url: str = option(metavar="URL", type=text, help="an https, ssh or oci address, or USER@HOST:PATH")


async def add(options: AddOptions) -> None:
    """Have the hub follow a Git repository, an OCI artifact or a chart repository, and wait for the first fetch.

    Credentials and keys are stored in a Secret beside the source. The credentials go to its host alone.
    """
    from muster.admin.sources import lifecycle
    from muster.api.cluster import check_label_name
    from muster.api.source import SOURCES, SourceSpec
    from muster.cli.connect import hub_client
    from muster.cli.source.control import report
    from muster.sources.access import Address

    check_label_name(options.name, "source")
    host, keys = Address.of(options.url).host, options.read_keys()
    async with hub_client(options) as hub:
        spec = options.applied_to(SourceSpec(options.url), keys)
        source = await lifecycle.create(
            hub,
            SOURCES,
            options.name,
            options.release_namespace,
            spec,
            keys,
            host if "password" in keys else "",
        )
        source = await lifecycle.fetch(hub, source, options.timeout)
    if options.webhook_secret:
        _note_webhook(options)
    report(source, "is added, but ")


class UpdateOptions(SpecOptions):
    url: str | None = option("--url", type=text, metavar="URL", help="its new address")


async def update(options: UpdateOptions) -> None:
    """Change a source. What you do not give is kept, and - clears --ref or --sync.

    Any credential replaces all its credentials. Ending a sync deletes nothing.
    """
    from msgspec.structs import replace

    from muster.admin.sources import lifecycle
    from muster.api.source import SOURCES
    from muster.cli.connect import hub_client
    from muster.cli.source.control import report
    from muster.sources.access import Address

    keys = options.read_keys()
    async with hub_client(options) as hub:
        source = await lifecycle.get(hub, SOURCES, options.name, options.release_namespace)
        spec = options.applied_to(replace(source.spec, url=options.url or source.spec.url), keys)
        host = Address.of(spec.url).host
        await lifecycle.save_keys(
            hub, SOURCES, source.name, options.release_namespace, keys, host if "password" in keys else ""
        )
        source = await lifecycle.fetch(hub, source, options.timeout, spec)
    if options.webhook_secret:
        _note_webhook(options)
    report(source, "is changed, but ")


async def remove(options: SourceOptions) -> None:
    """Remove a source, and the keys that it was given. No release, definition or workload is deleted."""
    from muster.admin.sources import lifecycle
    from muster.api.release import RELEASES
    from muster.api.source import SOURCES
    from muster.cli.connect import hub_client

    async with hub_client(options) as hub:
        source = await lifecycle.get(hub, SOURCES, options.name, options.release_namespace)
        releases = await hub.list(RELEASES, options.release_namespace)
        await lifecycle.remove(hub, SOURCES, source)
    say(f"Removed the source {source.name}.")
    if users := [x.name for x in releases if x.spec.source and x.spec.source.name == source.name]:
        note(f"These releases keep what they have, and get no further revisions: {listed(users)}.")


def _note_webhook(options: SourceOptions) -> None:
    from muster.cli.connect import local_receiver

    where = local_receiver(options) or "the hub's --receiver-address and "
    note(f"Send webhooks to {where}/hooks/{options.release_namespace}/{options.name}")
