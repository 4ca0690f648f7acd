"""`muster node package`."""

from pathlib import Path

from muster.cli.options import Commands, Options, command, option, path
from muster.cli.output import say
from muster.errors import UsageError


def register(verbs: Commands) -> None:
    command(verbs, "package", package, "muster node package -o muster-agent.tar.gz")


class PackageOptions(Options):
    output: Path = option("-o", "--output", type=path, required=True, metavar="FILE", help="the package")
    arch: str = option(
        "--arch", choices=["amd64", "arm64"], default="amd64", help="the nodes' architecture (default: amd64)"
    )


def package(options: PackageOptions) -> None:
    """Pack this Muster as a self-contained agent, for --agent on a machine without internet."""
    from muster.admin.nodes.agent_package import own_build, write_package

    if not options.output.parent.is_dir() or options.output.is_dir():
        raise UsageError(f"cannot write {options.output}: give a file's name, in a folder that exists")
    write_package(options.output, options.arch)
    say(f"Wrote the agent {own_build()} for {options.arch} to {options.output}.")
