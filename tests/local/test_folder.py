import pytest

from muster.errors import MusterError, UsageError
from muster.local.folder import AgentConfig, FleetFolder
from muster.local.lifecycle import configure
from muster.sources.programs import programs_folder

FORMAT_1 = """{
  "format": 1, "revision": 4, "listen": "0.0.0.0", "advertise": "hub.example",
  "ports": {"etcd": 20001, "etcd-peer": 20002, "hub": 20003, "cluster1": 20004},
  "clusters": ["cluster1"], "unaccepted": [],
  "agents": {"edge": {"kubeconfig": "/k", "bootstrapKubeconfig": "agents/edge.kubeconfig", "context": "c", "joined": 3}}
}"""


@pytest.fixture
def folder(tmp_path):
    return FleetFolder(tmp_path)


def test_format_1_is_read(folder):
    folder.config_file.write_text(FORMAT_1)
    fleet = configure(folder, None, None, None)
    assert (fleet.clusters, fleet.advertised_url()) == (["cluster1"], "https://hub.example:20003")
    assert fleet.agents == {"edge": AgentConfig("/k", "agents/edge.kubeconfig", "c", 3)}
    assert folder.read() == fleet


@pytest.mark.parametrize(
    ("text", "cause"), [('{"format": 2}', "has format 2"), ('{"format": 1,', "damaged"), ("[]", "damaged")]
)
def test_an_unreadable_config_is_left_unchanged(folder, text, cause):
    folder.config_file.write_text(text)
    for action in (lambda: configure(folder, 3, None, None), folder.purge):
        with pytest.raises(MusterError, match=cause):
            action()
    assert folder.config_file.read_text() == text


@pytest.mark.parametrize("name", ["logs", "hub.kubeconfig", "cluster2.kubeconfig"])
def test_someone_elses_files_are_never_taken_over(folder, name):
    (folder.path / name).write_text("mine")
    with pytest.raises(MusterError, match=f"{name} is in the way"):
        configure(folder, None, None, None)
    assert [path.name for path in folder.path.iterdir()] == [name]


def test_clusters_are_only_added_and_ports_stay(folder):
    first = configure(folder, None, None, None)
    with folder.edit() as fleet:
        fleet.unaccepted = []
    assert configure(folder, 1, None, None).clusters == ["cluster1", "cluster2"]
    grown = configure(folder, 3, None, None)
    assert first.ports.items() < grown.ports.items()
    assert len(set(grown.ports.values())) == len(first.ports) + 1


def test_clusters_that_never_started_can_be_dropped(folder):
    configure(folder, 30, None, None)
    with folder.edit() as fleet:
        fleet.unaccepted.remove("cluster2")
    (folder.path / "cluster3.kubeconfig").write_text("written by the start that failed")
    fleet = configure(folder, 1, None, None)
    assert fleet.clusters == list(fleet.agents) == ["cluster1", "cluster2"]
    assert configure(folder, 3, None, None).clusters[-1] == "cluster3"


def test_the_hub_keeps_the_address_that_its_agents_know(folder):
    configure(folder, 0, None, None)
    with pytest.raises(MusterError, match=r"must stay at 127\.0\.0\.1"):
        configure(folder, None, "127.0.0.2", None)
    with pytest.raises(UsageError, match="without scheme or port"):
        configure(folder, None, None, "https://hub.example")


def test_a_folder_that_lacks_programs_says_which(tmp_path, monkeypatch):
    monkeypatch.setenv("MUSTER_KUBE_BIN", str(tmp_path))
    with pytest.raises(MusterError, match="lacks etcd, kube-apiserver, kube-controller-manager"):
        programs_folder()
