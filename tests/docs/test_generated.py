"""The generated reference pages are current, and say what the code declares."""

import importlib
from textwrap import dedent

from tools.docs import NOTICE, REFERENCE, api, commands, generated_files, pages, reasons, write


def test_the_generated_pages_are_up_to_date():
    wanted, present = pages(), generated_files(REFERENCE)
    stale = sorted(name for name in wanted | present if wanted.get(name) != present.get(name))
    assert stale == [], "these pages under docs/reference are out of date; run `make docs`"


def test_writing_removes_obsolete_pages_and_keeps_handwritten_ones(tmp_path):
    (tmp_path / "obsolete.md").write_text(f"{NOTICE}# Obsolete\n")
    (tmp_path / "handwritten.md").write_text("# Handwritten\n")
    write(tmp_path)
    assert generated_files(tmp_path) == pages()
    assert (tmp_path / "handwritten.md").exists()


def test_the_command_reference_does_not_depend_on_the_terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    narrow = commands.page()
    monkeypatch.setenv("COLUMNS", "300")
    assert commands.page() == narrow


def test_the_command_reference_has_subcommands_required_flags_and_defaults():
    text = commands.page()
    assert "Usage: `muster addon create NAME --filename PATH... [OPTIONS]`" in text
    assert r"| `--on-failure rollback\|halt` |" in text
    assert "Give at most one of `--force`, `--orphan`." in text
    assert "%(default)s" not in text


def test_the_api_reference_has_nested_fields_with_their_constraints():
    release = api.pages()["release.md"]
    stage = release.partition("### `spec.rollout.stages[]`")[2].partition("###")[0]
    name = next(line for line in stage.splitlines() if line.startswith("| `name` | string | **Required.**"))
    assert "Maximum length: `63`." in name
    assert "| `stages` | [list of object](#specrolloutstages) |" in release
    assert "One of `RollBack`, `Halt`. Default: `RollBack`." in release


def test_comments_describe_a_reason_or_introduce_a_group(tmp_path, monkeypatch):
    source = '''\
        """Reasons of a sample."""

        # Of the condition Ready.
        READY = "Ready"
        BLOCKED = "Blocked"  # The spec is invalid.
        FAILED = (
            "Failed"  # A step has failed.
        )
        # These are not retried.
        ERRORS = frozenset({BLOCKED, FAILED})

        NAME_TAKEN = "NameTaken"

        # Of Events.

        JOINED = "Joined#1"
    '''
    (tmp_path / "sample_reasons.py").write_text(dedent(source))
    monkeypatch.syspath_prepend(tmp_path)
    text = "\n".join(filter(None, reasons.section(importlib.import_module("sample_reasons"))))
    assert text.replace("| Reason | Meaning |\n|---|---|", "TABLE").splitlines() == [
        "## `sample_reasons`",
        "Reasons of a sample.",
        "Of the condition Ready.",
        "TABLE",
        "| `Ready` |  |",
        "| `Blocked` | The spec is invalid. |",
        "| `Failed` | A step has failed. |",
        "TABLE",
        "| `NameTaken` |  |",
        "Of Events.",
        "TABLE",
        "| `Joined#1` |  |",
    ]
