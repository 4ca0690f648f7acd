import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from muster.errors import MusterError, UsageError
from muster.kube.proxies import environment_proxy
from muster.node.config_file import _KEYS, parse, read_values
from muster.node.settings import NodeConfig

MINIMAL = "agentID: n1\nservers: [hub:4222]\n"


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "node.yaml").write_bytes(text.encode(encoding))
        return parse(read_values(tmp_path / "node.yaml"), "node.yaml")

    return read


def test_the_manual_has_every_key_with_its_default_and_an_example_that_works(read, pytestconfig):
    section = (pytestconfig.rootpath / "docs/reference/node-configuration.md").read_text().split("###")[0]
    assert read(section.split("```yaml")[1].split("```")[0]).log_total_bytes == 1 << 30
    defaults = dict(re.findall(r"^\| `([.\w]+)` \| (?:`(.*?)`)?", section, re.MULTILINE))
    assert defaults.keys() == {"format", *_KEYS}
    spelt = "".join(f"{key}: {value}\n" for key, value in defaults.items() if value)
    assert read(MINIMAL + spelt) == read(MINIMAL) == NodeConfig(agent_id="n1", servers=("hub:4222",))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_hand_written_file_is_read(read, encoding):
    lines = [
        "---",
        "agentID: 'n1'  # mine",
        "servers: nats://Hub, tls://[::1]:5",
        "allowExec: yes",
        "region:",
    ]
    lines += ["imageMirror: mirror:5000/k8s/", "oplog:", "    dir: /logs/", "    stepLimit: 1048576", ""]
    assert read("\r\n".join(lines), encoding) == NodeConfig(
        agent_id="n1",
        servers=("hub:4222", "[::1]:5"),
        allow_exec=True,
        image_mirror="mirror:5000/k8s",
        log_dir=Path("/logs"),
        log_step_bytes=1 << 20,
    )


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("ipdetect: first-found", "unknown key 'ipdetect'; did you mean ipDetect?"),
        ("oplog: {limit: 1}", "unknown key 'oplog.limit'"),
        ("oplog: /var/log", "oplog must hold keys and values"),
        ("region: no", "region: 'False' is wrong: it must be text; put it in quotes"),
        ("region: eu west", "it becomes a label"),
        ("allowExec: 'false'", "true or false, without quotes"),
        ("ipDetect: interface=(", "ipDetect: 'interface=(' is wrong: the pattern"),
        ("nodeIPDetect: cidr=10.0.0.0/33", "write IPv4 networks"),
        ("ipDetect: can-reach=", "use first-found"),
        ("nodeStatusUpdateFrequency: 60", "write it like 90s"),
        ("nodeStatusUpdateFrequency: 1ms", "between 1s and"),
        ("proxyServer: 10.0.0.1:4222", "an IP address, with no port"),
        ('proxyServer: "10.0.0.1\\n10.0.0.2 other"', "an IP address"),
        ("imageMirror: https://mirror", "with no scheme"),
        ("downloadAddress: ftp://files", "http or https"),
        ("stateDir: state", "an absolute path"),
        ("oplog: {dir: /var/..}", "other than /"),
        ("oplog: {singleThreshold: 2Mi}", "between 1 and 1Mi"),
        ("oplog: {stepLimit: 100Mi}", "at least four times"),
    ],
)
def test_a_bad_line_is_refused_with_the_cause(read, line, cause):
    with pytest.raises(UsageError, match=re.escape(cause)):
        read(MINIMAL + line)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "agentID is missing"),
        ("agentID: n1", "servers is missing"),
        ("agentID: N_1", "not a valid node name"),
        ("agentID: n1\nservers: [user:secret@hub]", "write HOST:PORT, with no user"),
        ("- n1", "must hold keys and values"),
        (MINIMAL + "format: 2\nlater: 1", "has format 2, and this Muster reads 1"),
    ],
)
def test_an_invalid_file_is_refused_with_the_cause(read, text, cause):
    with pytest.raises(MusterError, match=cause):
        read(text)


_texts = st.text("a19.-:/=,[(%@ \n\0é٣smiMe")
_scalars = st.none() | st.booleans() | st.integers() | st.floats() | _texts
_values = _scalars | st.lists(_scalars, max_size=2) | st.dictionaries(_texts, _scalars, max_size=2)


@pytest.mark.parametrize("key", sorted(_KEYS))
@given(_values)
def test_any_value_is_accepted_or_refused_with_its_key_named(key, value):
    try:
        parse({"agentID": "n1", "servers": ["hub"], key: value}, "node.yaml")
        refusal = key
    except UsageError as error:
        refusal = str(error)
    assert key in refusal


def test_a_quoted_format_is_read(read):
    assert read(f'format: "1"\n{MINIMAL}') == read(MINIMAL)


def test_a_proxy_becomes_variables_and_its_password_is_in_no_error(read):
    config = read(f"{MINIMAL}httpProxy: http://me:secret@proxy:3128/\nnoProxy: .corp, 10.0.0.0/8\n")
    assert (
        environment_proxy("https://files.test", config.proxy_environment()) == "http://me:secret@proxy:3128"
    )
    for url in ("https://hub.corp", "http://10.1.2.3", "https://127.0.0.1:7443"):
        assert environment_proxy(url, config.proxy_environment()) == ""
    with pytest.raises(UsageError, match="httpProxy: 'proxy' is wrong"):
        read(f"{MINIMAL}httpProxy: socks5://me:secret@proxy")
