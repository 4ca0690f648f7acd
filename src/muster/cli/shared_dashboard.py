"""The options of `muster dashboard` for sharing it."""

from pathlib import Path

from muster.cli.common_flags import HubOptions, ObservabilityOptions
from muster.cli.options import address, names, option, path, text
from muster.errors import UsageError

_SHARING = "sharing it"


class SharingOptions(ObservabilityOptions):
    url: str | None = option(
        "--url", section=_SHARING, type=text, metavar="URL", help="the https address at which people open it"
    )
    listen_address: tuple[str, int] | None = option(
        "--listen-address",
        section=_SHARING,
        type=address,
        metavar="HOST:PORT",
        help="where it listens (default: 127.0.0.1:8443)",
    )
    login_folder: Path | None = option(
        "--login-folder",
        section=_SHARING,
        type=path,
        metavar="FOLDER",
        help="has the files tls.crt, tls.key, issuer, client-id and client-secret, and may have issuer-ca.crt",
    )
    oidc_scopes: list[str] = option(
        "--oidc-scopes",
        section=_SHARING,
        type=names,
        default=["email", "profile"],
        metavar="A,B",
        help="(default: email,profile)",
    )
    oidc_user_claim: str = option(
        "--oidc-user-claim",
        section=_SHARING,
        type=text,
        default="email",
        metavar="NAME",
        help="(default: email)",
    )
    oidc_groups_claim: str = option(
        "--oidc-groups-claim",
        section=_SHARING,
        type=text,
        default="groups",
        metavar="NAME",
        help="(default: groups)",
    )
    oidc_prefix: str = option(
        "--oidc-prefix",
        section=_SHARING,
        default="oidc:",
        metavar="TEXT",
        help="on the hub, before users and groups (default: oidc:)",
    )


def serve_shared(options: SharingOptions, hub: HubOptions) -> None:
    from muster.cli.connect import find_hub
    from muster.dashboard.oidc import OidcSettings
    from muster.dashboard.shared import SharedDashboard, SharedSettings
    from muster.runtime import logs
    from muster.runtime.process import run_service

    if not (options.url and (folder := options.login_folder)):
        raise UsageError("a shared dashboard needs both --url and --login-folder")

    def read(name: str) -> str:
        try:
            return (folder / name).read_text("utf-8-sig").strip()
        except UnicodeDecodeError:
            raise UsageError(f"{folder / name} is not UTF-8 text") from None

    oidc = OidcSettings(
        issuer=read("issuer"),
        client_id=read("client-id"),
        client_secret=read("client-secret"),
        ca=read("issuer-ca.crt") if (folder / "issuer-ca.crt").exists() else "",
        scopes=tuple(options.oidc_scopes),
        user_claim=options.oidc_user_claim,
        groups_claim=options.oidc_groups_claim,
        prefix=options.oidc_prefix,
    )
    settings = SharedSettings(
        options.url.rstrip("/"), options.listen_address or ("127.0.0.1", 8443), folder, oidc
    )
    logs.configure(options.log_level, options.log_format)
    run_service(lambda: SharedDashboard(find_hub(hub, in_cluster=True), settings), options.health_address)
