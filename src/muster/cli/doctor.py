"""doctor."""

from muster.cli.options import Commands, Options, add_folder, add_kubeconfig, command, seconds
from muster.cli.output import counted, plain, say
from muster.errors import MusterError


def register(commands: Commands) -> None:
    parser = command(
        commands, "doctor", doctor, "muster doctor\nmuster doctor --kubeconfig edge1.kubeconfig -o json"
    )
    add_kubeconfig(parser, "a hub or a managed cluster (default: the hub, as for other commands)")
    add_folder(parser)
    parser.add_argument("-o", "--output", choices=["text", "json"], default="text", help="(default: text)")
    parser.add_argument(
        "--stuck-after",
        type=seconds,
        default="5m",
        metavar="TIME",
        help="how long a deletion may take before it is reported (default: %(default)s)",
    )
    parser.add_argument("--strict", action="store_true", help="exit with 1 on warnings too")


async def doctor(options: Options) -> None:
    """Check a hub or a managed cluster, and print a cure for each finding.

    It changes nothing, and exits with 1 if it finds an error.
    """
    import json
    from dataclasses import asdict

    from muster.cli.connect import find_hub
    from muster.fleet.doctor import examine
    from muster.kube.client import Client

    async with Client(find_hub(options)) as client:
        report = await examine(client, options.stuck_after)
    total = f"{counted(report.errors, 'error')}, {counted(len(report.findings) - report.errors, 'warning')}"
    if options.output == "json":
        print(json.dumps(asdict(report), indent=2), flush=True)
    else:
        say(f"{report.server} is a {' and a '.join(report.roles)}.")
        for check in report.checks:
            found = [each for each in report.findings if each.check == check]
            if not found:
                say(f"{'ok':8}{check}")
            for each in found:
                say(f"{each.level:8}{check}: {plain(each.problem)}\n{'':8}Cure: {plain(each.cure)}")
    if report.errors or (options.strict and report.findings):
        raise MusterError(total)
    if options.output == "text":
        say(total if report.findings else "Nothing is wrong.")
