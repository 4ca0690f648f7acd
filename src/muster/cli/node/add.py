"""`muster node add`."""

from muster.cli.common_flags import HubOptions
from muster.cli.node.flags import AgentSettingOptions, PackageOptions, SshOptions
from muster.cli.options import Commands, command, option, text
from muster.cli.output import note, say
from muster.errors import MusterError
from muster.text import counted, listed


def register(verbs: Commands) -> None:
    examples = """
        muster node add root@10.0.0.11 root@10.0.0.12:2222
        muster node add n1=admin@10.0.0.11 n2=admin@10.0.0.12 -J bastion --ask-sudo-password --allow-exec
    """
    command(verbs, "add", add, examples)


class AddOptions(AgentSettingOptions, PackageOptions, SshOptions, HubOptions):
    hosts: list[str] = option(
        type=text, nargs="+", metavar="[NAME=][USER@]HOST[:PORT]", help="NAME defaults to its host name"
    )
    replace: bool = option(
        "--replace", action="store_true", help="take over the name of a node whose machine is gone"
    )
    force: bool = option("--force", action="store_true", help="even if it is a node of another hub")
    dry_run: bool = option("--dry-run", action="store_true", help="only check the machines")


async def add(options: AddOptions) -> None:
    """Make machines nodes, over SSH. They need no Python and no internet.

    All are checked before any is changed, and one that fails does not stop the others. It can be repeated.
    """
    from muster.admin.nodes.agent_package import AgentPackages
    from muster.admin.nodes.enrolment import Candidate, Enrolment
    from muster.admin.nodes.ssh import RemoteHost, SshTarget
    from muster.cli.connect import hub_client
    from muster.node.service import check_settings

    settings, words = (
        options.agent_settings(),
        [word.rpartition("=") for word in dict.fromkeys(options.hosts)],
    )
    targets = [(name, SshTarget.parse(target)) for name, _, target in words]
    check_settings(settings, "the options")
    ssh = options.ssh_settings()
    candidates = [
        Candidate(RemoteHost(target, ssh), name, settings, options.replace) for name, target in targets
    ]
    async with hub_client(options) as hub:
        enrolment = Enrolment(hub, AgentPackages(options.packages), say, force=options.force)
        await enrolment.check(candidates)
        if options.dry_run:
            note("This was a dry run: nothing is changed.")
        else:
            await enrolment.enrol(candidates)
    if failed := [candidate for candidate in candidates if candidate.problem]:
        raise MusterError(
            f"{len(failed)} of {counted(len(candidates), 'host')} failed: {listed(map(str, failed))}"
        )
