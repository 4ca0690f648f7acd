import argparse
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from muster.cli.main import parser, run
from muster.cli.output import plain

(COMMANDS,) = (each.choices for each in parser()._actions if isinstance(each, argparse._SubParsersAction))
REFERENCE = "".join(page.read_text() for page in (Path(__file__).parents[2] / "docs").glob("*.md"))


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_examples_that_parse(name):
    lines = [line for line in COMMANDS[name].epilog.splitlines() if f"muster {name}" in line]
    assert lines
    for line in lines:
        words = shlex.split(line[line.index(f"muster {name}") :].partition(" >")[0].removesuffix(')"'))
        assert parser().parse_args(words[1:]).run


@pytest.mark.parametrize("name", COMMANDS)
def test_the_reference_has_every_command_and_option(name):
    options = [each.option_strings for each in COMMANDS[name]._actions if each.option_strings]
    assert f"muster {name}" in REFERENCE
    assert [each for each in options if not any(f"`{spelling}" in REFERENCE for spelling in each)] == []


def test_help_loads_none_of_the_heavy_libraries():
    code = "import sys, muster.cli.main as m; m.parser().format_help(); print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert {"aiohttp", "asyncio", "cryptography", "msgspec", "yaml"} & set(loaded) == set()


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


def test_text_from_a_cluster_cannot_drive_the_terminal():
    assert plain("a\x1b[2Jb\nc\u202e") == "a\\x1b[2Jb c\\u202e"
