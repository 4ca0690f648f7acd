import pytest

from muster.api.meta import ObjectMeta
from muster.api.release_source import SourceRef
from muster.api.source import Source, SourceSpec
from muster.errors import MusterError
from muster.sources.gathering import gather
from muster.sources.loading import Loader
from muster.sources.repository import Repository, SourceKeys
from muster.sources.tree import TreeReader
from tests.support.git import GitServer


@pytest.fixture
def git_server(tmp_path):
    with GitServer(tmp_path / "git") as server:
        yield server


@pytest.fixture
def repo(git_server):
    return git_server.repo()


class Reading:
    """Reads a source as the hub does."""

    def __init__(self, url, keys=None, **spec):
        self.repository = Repository(Source(ObjectMeta("source", "muster"), SourceSpec(url, **spec)))
        self.keys = keys or SourceKeys()

    def refresh(self):
        return self.repository.refresh(self.keys)

    async def load(self, path="", version=""):
        await self.refresh()
        snapshot, path = await self.repository.open(SourceRef("source", path, version))
        self.origin, self.reader = snapshot.origin, TreeReader(snapshot.tree)
        return await Loader(self.keys).load(await gather(self.reader, path))

    async def names(self, path=""):
        return [manifest.body["metadata"]["name"] for manifest in (await self.load(path)).manifests]

    async def failure(self, path="", version=""):
        with pytest.raises(MusterError) as caught:
            await self.load(path, version)
        return str(caught.value)


@pytest.fixture
def reading():
    return Reading
