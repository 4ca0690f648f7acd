import pytest

from muster.admin.nodes import fleet_nodes, operations
from muster.admin.nodes.operation_logs import LogCursor, log_reader
from muster.api.builtin import SECRETS
from muster.api.meta import Document
from muster.api.node import NAMESPACE
from muster.api.operation import OPERATIONS, TASKS, Step, StepInput
from muster.api.reasons import operation as reasons
from muster.errors import MusterError
from muster.formats import yaml
from muster.runtime.tasks import gather_all
from tests.support.nodes import noop, shell
from tests.support.processes import is_running
from tests.support.waiting import eventually, gone, unique


async def test_outputs_reach_later_steps_and_secrets_reach_no_task_or_log(site, hub, tmp_path):
    a, b = await gather_all(site.node(), site.node())
    given = await hub.create(SECRETS, SECRETS.body(unique("given"), NAMESPACE, data={"k": b"given-value"}))
    operation = await site.run(
        shell("make", [a], "echo made-$((6*7))", parameters={"secretOutput": "key"}),
        shell("use", [a, b], f"tee -a {tmp_path}/made", inputs=[StepInput("stdin", "key", "make")]),
        shell("given", [b], f"tee {tmp_path}/given", inputs=[StepInput("stdin", "k", secret=given.name)]),
        shell("own", [a, b], "echo $$", parameters={"output": "pid"}),
        shell("echo", [a, b], "cat", inputs=[StepInput("stdin", "pid", "own")], parameters={"output": "pid"}),
    )
    assert (tmp_path / "made").read_text() == "made-42made-42"
    assert (tmp_path / "given").read_text() == "given-value"
    assert await site.outputs(operation, "make") == {a.name: {"exitCode": "0", "key": "made-42"}}
    assert await site.outputs(operation, "echo") == await site.outputs(operation, "own")

    stored = [
        document.text for kind in (OPERATIONS, TASKS) for document in await hub.list(kind.seen_as(Document))
    ]
    await gather_all(a.stop(), b.stop())
    written = [
        file.read_bytes() for machine in (a, b) for file in machine.folder.rglob("*") if file.is_file()
    ]
    assert any(b"[hidden]" in text for text in written)
    assert not [text for text in stored + written if b"made-42" in text or b"given-value" in text]

    (secret,) = [
        task.name for task in await operations.tasks_of(hub, operation) if task.status.secret_outputs
    ]
    await hub.delete(OPERATIONS, operation)
    await gone(hub, SECRETS, secret, NAMESPACE)


async def test_the_documented_example_runs(site, hub, tmp_path, pytestconfig):
    a, b = await gather_all(site.node(), site.node())
    text = (
        (pytestconfig.rootpath / "docs/guides/operations.md").read_text().split("```yaml")[1].split("```")[0]
    )
    text = text.replace("n1, n2", f"{a.name}, {b.name}").replace("> /etc/", f">> {tmp_path}/")
    await site.ends(await hub.create(OPERATIONS, yaml.load(text.encode(), "example")))
    keys = (tmp_path / "backup.key").read_text()
    assert (len(keys), keys[:32]) == (64, keys[32:])


async def test_retries_are_new_attempts_and_a_success_is_never_run_again(site, hub, tmp_path):
    good, bad = await gather_all(site.node(), site.node(allowExec=False))
    flaky = shell(
        "flaky", [good], f"[ -e {tmp_path}/once ] || {{ touch {tmp_path}/once; exit 7; }}", retries=1
    )
    operation = await site.run(
        flaky, shell("both", [good, bad], "true", retries=3), noop("last", [good]), phase="Failed"
    )
    assert f"both: {bad.name}: this node does not run arbitrary commands" in operation.status.message
    before = await site.attempts(operation)
    assert set(before) == {
        ("flaky", good.name, "ActionFailed"),
        ("flaky", good.name, "Succeeded"),
        ("both", good.name, "Succeeded"),
        ("both", bad.name, "Refused"),
    }

    await bad.stop()
    await (await bad.join(allowExec=True)).start()
    await site.ends(await operations.retry(hub, operation.name))
    added = [("both", bad.name, "Succeeded"), ("last", good.name, "Succeeded")]
    assert sorted(await site.attempts(operation)) == sorted(before + added)


async def test_an_invalid_operation_fails_with_the_cause(site):
    node = await site.node()
    first, missing = noop("first", [node]), StepInput("stdin", "k", secret="absent")
    for steps, cause, began in [
        ([first, Step("typo", "noop", ["nobody"])], "typo: nobody: there is no such node", 0),
        ([first, first], "two steps are named first", 0),
        ([Step("s", "reboot", [node.name], retries=2)], "has no action 'reboot'", 1),
        ([Step("s", "exec", [node.name], parameters={"comand": ["true"]})], "unknown field `comand`", 1),
        ([shell("s", [node], "cat", inputs=[missing])], "no text k in a Secret muster-nodes/absent", 1),
        ([shell("s", [node], "seq 99999", parameters={"output": "o"})], "over the limit of 128 KiB", 1),
    ]:
        operation = await site.run(*steps, phase="Failed")
        assert cause in operation.status.message
        assert len(await site.attempts(operation)) == began


async def test_operations_on_one_target_run_in_order_and_cancellation_stops_the_command(
    site, hub, gate, clock
):
    a, b = await gather_all(site.node(), site.node())
    target = unique("cluster/c")
    holder = await site.begin(shell("hold", [a], gate.script), noop("never", [a]), target=target)
    await gate.reached()
    queued = await site.begin(noop("next", [b]), target=target)
    same_node = await site.begin(noop("patient", [a], start_seconds=60))
    waiting = await site.until(queued, lambda current: holder.name in current.status.message)
    assert waiting.status.reason == reasons.TARGET_BUSY
    await eventually(lambda: site.attempts(same_node))
    await site.run(noop("elsewhere", [b]))
    clock.advance(61)  # The time for which its node is busy does not count against startSeconds.
    await site.run(noop("elsewhere", [b]))
    assert (await site.attempts(queued), await site.attempts(same_node)) == (
        [],
        [("patient", a.name, "Pending")],
    )
    with pytest.raises(MusterError, match=f"running the operation {holder.name}"):
        await fleet_nodes.remove_nodes(hub, [a.name], force=False, timeout=60)

    await operations.cancel(hub, holder.name)
    await site.ends(holder, "Cancelled")
    assert not is_running(gate.visitors[0])
    assert await site.attempts(holder) == [("hold", a.name, "Cancelled")]
    assert (await site.ends(queued)).status.reason == ""
    await site.ends(same_node)

    with pytest.raises(MusterError, match=f"since {queued.name} has run after it"):
        await operations.retry(hub, holder.name)
    await hub.patch(OPERATIONS, holder.name, "", {"spec": {"retry": 1, "cancel": False}})
    assert "cannot be retried" in (await site.ends(holder, "Cancelled")).status.message


async def test_deletion_or_a_timeout_stops_an_operation_and_a_ttl_removes_it(site, hub, gate):
    node = await site.node()
    deleted = await site.begin(shell("hold", [node], gate.script))
    await gate.reached()
    await hub.delete(OPERATIONS, deleted)
    await gone(hub, OPERATIONS, deleted.name)
    assert not is_running(gate.visitors[0])

    brief = await site.begin(noop("brief", [node]), ttl_seconds=1)
    late = await site.run(shell("hold", [node], gate.script), timeout_seconds=1, phase="Failed")
    assert "exceeded its timeout of 1 s" in late.status.message
    await gone(hub, OPERATIONS, brief.name)


async def test_run_on_any_moves_on_from_a_node_that_is_down_but_still_ready(site):
    down, up = await gather_all(site.node(process=True), site.node())
    down.process.kill()
    operation = await site.run(noop("one", [down, up], run_on="Any", start_seconds=2))
    assert set(await site.attempts(operation)) == {
        ("one", down.name, "NotStarted"),
        ("one", up.name, "Succeeded"),
    }


async def test_a_log_is_read_by_offset_while_it_grows(site, hub, gate):
    node = await site.node(oplog={"singleThreshold": 16, "dir": str(site.folder / "logs")})
    operation = await site.begin(shell("talk", [node], f"echo early; {gate.script}; echo late"))
    await gate.reached()
    (task,) = await operations.tasks_of(hub, operation)
    async with log_reader(hub) as reader:

        async def read(cursor):
            return [data async for _, data in reader.read_new(cursor)]

        output = LogCursor(task, "stdout")
        assert await eventually(lambda: read(output)) == [b"early\n"]
        gate.open()
        await site.ends(operation)
        assert (await read(output), await read(output)) == ([b"late\n"], [])
        pieces = await read(LogCursor(task))
        assert max(map(len, pieces)) == 16
        assert b"".join(await read(LogCursor(task, offset=21))) == b"".join(pieces)[21:]
        await node.stop()
        with pytest.raises(MusterError, match=f"cannot read the log on {node.name}"):
            await read(output)
