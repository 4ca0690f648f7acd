"""The `doctor` command."""

from pathlib import Path

from muster.cli.common_flags import HubOptions, kubeconfig_option
from muster.cli.options import Commands, command, option, seconds
from muster.cli.output import plain, say
from muster.errors import MusterError
from muster.text import counted


def register(commands: Commands) -> None:
    command(commands, "doctor", doctor, "muster doctor\nmuster doctor --kubeconfig edge1.kubeconfig -o json")


class DoctorOptions(HubOptions):
    kubeconfig: Path | None = kubeconfig_option(
        "a hub or a managed cluster (default: the hub, as for other commands)"
    )
    output: str = option("-o", "--output", choices=["text", "json"], default="text", help="(default: text)")
    stuck_after: float = option(
        "--stuck-after",
        type=seconds,
        default="5m",
        metavar="TIME",
        help="how long a deletion may take before it is reported (default: %(default)s)",
    )
    strict: bool = option("--strict", action="store_true", help="exit with 1 on warnings too")


async def doctor(options: DoctorOptions) -> None:
    """Check a hub or a managed cluster, and print how to fix each finding.

    It changes nothing, and exits with 1 if it finds an error.
    """
    import json

    import msgspec

    from muster.admin.doctor import run_checks
    from muster.cli.connect import find_hub
    from muster.kube.client import Client

    async with Client(find_hub(options)) as client:
        report = await run_checks(client, options.stuck_after)
    total = f"{counted(report.errors, 'error')}, {counted(len(report.findings) - report.errors, 'warning')}"
    if options.output == "json":
        print(json.dumps(msgspec.to_builtins(report), indent=2), flush=True)
    else:
        say(f"{report.server} is a {' and a '.join(report.roles)}.")
        for check in report.checks:
            findings = [finding for finding in report.findings if finding.check == check]
            if not findings:
                say(f"{'ok':8}{check}")
            for finding in findings:
                say(f"{finding.level:8}{check}: {plain(finding.problem)}\n{'':8}Cure: {plain(finding.fix)}")
    if report.errors or (options.strict and report.findings):
        raise MusterError(total)
    if options.output == "text":
        say(total if report.findings else "Nothing is wrong.")
