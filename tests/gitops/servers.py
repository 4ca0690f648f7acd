import asyncio
import json
from contextlib import asynccontextmanager

from aiohttp import web

from muster.local.ports import free_port
from tests.support import debian


class Endpoint:
    """Records what it is sent, and answers with `status`."""

    def __init__(self):
        self.status, self.text, self.requests = 200, "", []

    async def handle(self, request):
        self.requests.append((request.raw_path, request.headers, await request.read(), self.status))
        return web.Response(status=self.status, text=self.text)

    def taken(self, prefix):
        return [
            json.loads(body)
            for path, _, body, status in self.requests
            if path.startswith(prefix) and status == 200
        ]


@asynccontextmanager
async def endpoint():
    served, port = Endpoint(), free_port()
    runner = web.ServerRunner(web.Server(served.handle))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port).start()
    served.url, served.port = f"http://127.0.0.1:{port}", port
    try:
        yield served
    finally:
        await runner.cleanup()


@asynccontextmanager
async def prometheus(folder, port, target):
    """A real one, which scrapes that port."""
    job = {
        "job_name": "app",
        "scrape_interval": "200ms",
        "static_configs": [{"targets": [f"127.0.0.1:{target}"]}],
    }
    (folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    options = f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/data"
    with (folder / "prometheus.log").open("w") as log:
        program = await asyncio.to_thread(debian.program, "prometheus", "prometheus")
        server = await asyncio.create_subprocess_exec(
            program, *options, f"--web.listen-address=127.0.0.1:{port}", stderr=log
        )
    try:
        yield
    finally:
        server.kill()
        await server.wait()
