import asyncio
import sys
from collections import defaultdict
from dataclasses import replace

import pytest

from muster.bus.messages import LogName, TaskAssignment
from muster.node import builtin_actions
from muster.node.actions import Action
from muster.node.attempt import TaskAttempt
from muster.node.context import ActionContext, CommandFailed
from tests.support.processes import is_running
from tests.support.waiting import eventually, unique


class AttemptUnderTest:
    def __init__(self, config, action="exec", limit=60, secret=(), **parameters):
        self.written = defaultdict(str)
        task = TaskAssignment(
            "t", unique("uid"), LogName("op", "u", "s", 1), action, parameters, limit, list(secret)
        )
        self.attempt = TaskAttempt(config, task, self.write)

    def write(self, stream, text):
        self.written[stream] += text

    def printed_pids(self):
        return eventually(lambda: [int(word) for word in self.written["stdout"].split()])


def shell(config, script, **options):
    return AttemptUnderTest(config, command=["sh", "-c", script], **options)


async def test_arguments_bypass_the_shell_and_streams_stay_separate(config):
    words = ["$HOME", "; true", "*", "é ü"]
    subject = AttemptUnderTest(
        config, command=["sh", "-c", r'printf "%s\n" "$@"; printf "\377" >&2; exit 3', "sh", *words]
    )
    result = await subject.attempt.run()
    assert (result.phase, result.reason, result.outputs) == ("Failed", "ActionFailed", {"exitCode": "3"})
    assert subject.written["stdout"].splitlines() == words
    assert subject.written["stderr"].encode(errors="surrogateescape") == b"\xff"


@pytest.mark.parametrize(
    ("action", "parameters", "reason", "cause"),
    [
        ("exec", {"command": ["/absent"]}, "ActionFailed", "cannot run /absent: No such file"),
        ("exec", {"command": ["a\0b"]}, "ActionFailed", "null byte"),
        ("exec", {"command": ["sh", "-c", "kill -9 $$"]}, "ActionFailed", "exited with 137"),
        ("exec", {"command": "true"}, "Refused", "wrong parameters for exec"),
        ("exec", {"command": ["true"], "output": "a b"}, "Refused", "cannot name an output"),
        ("os.system", {}, "Refused", "has no action 'os.system'"),
    ],
)
async def test_a_failure_says_why(config, action, parameters, reason, cause):
    result = await AttemptUnderTest(config, action, **parameters).attempt.run()
    assert (result.phase, result.reason) == ("Failed", reason)
    assert cause in result.message


async def test_no_command_runs_unless_the_nodes_config_allows_it(config, tmp_path):
    result = await shell(replace(config, allow_exec=False), f"touch {tmp_path}/ran").attempt.run()
    assert (result.reason, (tmp_path / "ran").exists()) == ("Refused", False)


async def test_a_stop_sends_term_to_the_group_and_waits_for_it(config):
    child = "trap 'echo tidied >&2; exit' TERM; echo $$; while :; do sleep 0.01; done"
    subject = shell(replace(config, kill_grace_seconds=60), 'sh -c "$(cat)"; true', stdin=child)
    running = asyncio.create_task(subject.attempt.run())
    (pid,) = await subject.printed_pids()
    subject.attempt.stop("Cancelled", "Cancelled", "it was cancelled")
    assert (await running).phase == "Cancelled"
    assert ("tidied" in subject.written["stderr"], is_running(pid)) == (True, False)


async def test_a_process_that_ignores_term_is_killed(config):
    subject = shell(config, "trap '' TERM; sleep 600 & echo $$ $!; wait")
    running = asyncio.create_task(subject.attempt.run())
    pids = await subject.printed_pids()
    subject.attempt.stop("Cancelled", "Cancelled", "it was cancelled")
    await running
    assert [is_running(pid) for pid in pids] == [False, False]


async def test_a_timeout_ends_the_attempt(config):
    result = await AttemptUnderTest(config, command=["sleep", "600"], limit=0.05).attempt.run()
    assert (result.reason, result.message) == ("TimedOut", "it did not finish within 0.05 s")
    with pytest.raises(CommandFailed, match=r"sleep did not finish within 0\.05 s"):
        await ActionContext(config, lambda *_: None).run("sleep", "600", timeout=0.05)


async def test_a_success_leaves_nothing_of_its_group_behind(config):
    subject = shell(config, "sleep 600 & echo $!")
    assert (await subject.attempt.run()).phase == "Succeeded"
    assert not is_running(*await subject.printed_pids())


async def test_input_that_is_not_read_and_output_beyond_a_pipe_block_nothing(config):
    subject = AttemptUnderTest(
        config, command=[sys.executable, "-c", "print('x' * 500000)"], stdin="y" * 500000
    )
    assert (await subject.attempt.run()).phase == "Succeeded"
    assert subject.written["stdout"] == "x" * 500000 + "\n"


async def test_a_bug_in_an_action_is_a_failure_that_shows_no_secret(config, monkeypatch):
    async def broken(context, parameters):
        raise KeyError(parameters["password"])

    monkeypatch.setitem(builtin_actions.ACTIONS, "broken", Action(dict, broken))
    subject = AttemptUnderTest(config, "broken", secret=["password"], password="open-sesame")
    assert (await subject.attempt.run()).message == "the action has a bug: KeyError: '[hidden]'"
    assert "Traceback" in subject.written["log"]
    assert "open-sesame" not in subject.written["log"]
