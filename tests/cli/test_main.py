import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from muster.cli.main import run
from muster.cli.output import plain
from tests.cli.support import COMMANDS, PARSER

REFERENCE = "".join(page.read_text() for page in (Path(__file__).parents[2] / "docs").rglob("*.md"))
OPTIONS = set(re.findall(r"(?<![\w-])--?[a-z][a-z0-9-]*", REFERENCE))


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_examples_that_parse(name):
    lines = [line for line in COMMANDS[name].epilog.splitlines() if f"muster {name}" in line]
    assert lines
    for line in lines:
        words = shlex.split(line[line.index(f"muster {name}") :].partition(" >")[0].removesuffix(')"'))
        assert PARSER.parse_args(words[1:]).run


@pytest.mark.parametrize("name", COMMANDS)
def test_the_reference_has_every_command_and_option(name):
    options = [action.option_strings for action in COMMANDS[name]._actions if action.option_strings]
    assert f"muster {name}" in REFERENCE or f"`{name}" in REFERENCE
    assert [flags for flags in options if OPTIONS.isdisjoint(flags)] == []


def test_help_loads_none_of_the_heavy_libraries():
    code = "import sys, muster.cli.main as m; m.parser().format_help(); print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert {"aiohttp", "asyncio", "cryptography", "msgspec", "yaml"} & set(loaded) == set()


def test_a_command_loads_no_other_subjects_verbs():
    code = "import sys, muster.cli.main as m; m._parse(['addon', 'list']); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "muster.cli.addon.listing" in loaded
    assert [name for name in loaded if name.startswith(("muster.cli.node.", "muster.cli.cluster."))] == []


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_the_options_although_they_are_added_late(name, capsys):
    with pytest.raises(SystemExit, match="0"):
        run([*name.split(), "--help"])
    assert capsys.readouterr().out == COMMANDS[name].format_help()


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["get", "clusters", "--kubeconfig", "absent"], 1, "cannot read the kubeconfig absent"),
        (["get", "clusters", "--dir", "stopped"], 1, "no fleet is running"),
        (["apply", "a", "-f", "absent.yaml"], 1, "absent.yaml"),
        (
            ["agent", "--cluster-name", "a.b.example", "--bootstrap-kubeconfig", "b"],
            2,
            "not a valid cluster name",
        ),
        (["up", "--clusters", "1000"], 2, "between 0 and"),
    ],
)
def test_a_failure_is_a_short_message_and_creates_nothing(
    arguments, status, cause, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MUSTER_DIR", str(tmp_path / "fleet"))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "elsewhere"))
    assert run(arguments) == status
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert list(tmp_path.iterdir()) == []


def test_closed_streams_do_not_crash_and_errors_stay_off_standard_output(tmp_path):
    command = [sys.executable, "-m", "muster", "get", "clusters", "--dir", "~nobody-here/x"]
    for closed, message in (("2>&-", ""), (">&- <&-", "muster: no fleet is running")):
        done = subprocess.run(
            ["sh", "-c", f'"$@" {closed}', "-", *command], capture_output=True, text=True, cwd=tmp_path
        )
        assert (done.returncode, done.stdout, done.stderr[: len(message)]) == (1, "", message)


def test_text_from_a_cluster_cannot_control_the_terminal():
    assert plain("a\x1b[2Jb\nc\u202e") == "a\\x1b[2Jb c\\u202e"


@pytest.mark.parametrize("chosen", [None, "/my/authorities.pem"])
def test_an_agent_keeps_the_users_choice_of_ca_certificates(chosen, monkeypatch, tmp_path):
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    if chosen:
        monkeypatch.setenv("SSL_CERT_FILE", chosen)
    assert run(["agent", "--cluster-name=Not valid", f"--bootstrap-kubeconfig={tmp_path}"]) == 2
    assert os.environ.get("SSL_CERT_FILE") == chosen
