import hashlib
import hmac

from tests.gitops.servers import endpoint
from tests.gitops.test_sources import BAD
from tests.support.waiting import eventually


async def test_each_event_arrives_in_order_in_each_format_after_an_outage(site, tmp_path, clock):
    site.repo.commit({"x.yaml": site.maps(a=1)})
    await site.add()
    app = await site.release(".")
    (tmp_path / "token").write_text("hunter2\n")
    async with endpoint() as server:
        for type in "webhook", "slack", "github", "gitlab", "gitea":
            own = "--url", f"{server.url}/{type}", "--token-file", tmp_path / "token", "--source", site.source
            await site.muster("notifier", "add", f"{site.source}-{type}", "--type", type, *own)

        async def lists(text, count):
            return (await site.muster("notifier", "list")).count(text) == count

        await eventually(lambda: lists("Ready", 5))
        server.status = 503
        good = await site.push({"x.yaml": site.maps(a=2)}, '<!channel> "quoted" & @all')
        await app.says("Healthy", "Revision 2")
        bad = await site.push({"x.yaml": [*site.maps(a=3), BAD]})
        await app.says("RolledBack")
        await eventually(lambda: lists("127.0.0.1 answers 503", 5))
        server.status = 200
        await clock.advance_until(lambda: lists("Ready", 5), 5)

    events = [(x["revision"], x["event"], x["origin"]["id"]) for x in server.taken("/webhook")]
    assert events == [
        (2, "Started", good),
        (2, "Succeeded", good),
        (3, "Started", bad),
        (3, "RolledBack", bad),
    ]
    _, headers, body, _ = next(request for request in server.requests if request[0] == "/webhook")
    assert headers["X-Muster-Signature"] == f"sha256={hmac.new(b'hunter2', body, hashlib.sha256).hexdigest()}"
    assert '&lt;!channel&gt; "quoted" &amp; @\u200ball' in server.taken("/slack")[0]["text"]
    states = {
        f"/github/repos/repo/statuses/{good}": ["pending", "success"],
        f"/gitea/repos/repo/statuses/{bad}": ["pending", "failure"],
        f"/gitlab/projects/repo/statuses/{bad}": ["running", "failed"],
    }
    assert {path: [x["state"] for x in server.taken(path)] for path in states} == states
    assert {headers["Authorization"] for path, headers, *_ in server.requests if "statuses" in path} == {
        "Bearer hunter2",
        "token hunter2",
    }
