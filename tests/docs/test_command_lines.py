"""Every `muster` command line in a shell code block is accepted by the real parser."""

import re
import shlex
from contextlib import redirect_stderr
from io import StringIO
from itertools import takewhile

from tests.cli.support import PARSER
from tests.docs.pages import PAGES, code_blocks, for_every_page


def command_lines(text):
    """The arguments of each `muster` command, also of one in a pipeline or a command substitution."""
    lines = [line for code in code_blocks(text, "sh") for line in code.replace("\\\n", " ").splitlines()]
    lines += [line for code in code_blocks(text, "console") for line in re.findall(r"^\$ (.*)", code, re.M)]
    lines += [inner for line in lines for inner in re.findall(r'"\$\((muster .*?)\)"', line)]
    for line in lines:
        lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        words = list(lexer)
        for index, word in enumerate(words):
            previous = words[index - 1] if index else ";"
            if word == "muster" and (
                previous in (";", "|", "||", "&&", "(", "sudo") or is_assignment(previous)
            ):
                yield list(takewhile(lambda word: word.strip("();<>|&") or not word, words[index + 1 :]))


def is_assignment(word):
    return re.fullmatch(r"[A-Z_]+=.*", word)


def parse_errors(text):
    errors = []
    for arguments in command_lines(text):
        with redirect_stderr(StringIO()) as stderr:
            try:
                PARSER.parse_args(arguments)
            except SystemExit as stop:
                if stop.code:  # --help and --version exit with 0.
                    errors.append(f"muster {shlex.join(arguments)}: {stderr.getvalue()}")
    return errors


@for_every_page
def test_command_lines_parse(page):
    assert parse_errors(page.read_text("utf-8")) == []


def test_the_pages_have_command_lines_to_check():
    assert sum(len(list(command_lines(page.read_text("utf-8")))) for page in PAGES) > 100


def test_the_check_reads_shell_syntax_and_finds_a_wrong_flag():
    text = (
        "```sh\n# muster in a comment\nTOKEN=$(muster token --ttl 1h)\nkubectl get pods -n muster\n"
        'eval "$(muster completion bash)"\ncat a.yaml | muster apply a \\\n  -f - > log  # note\n```\n'
        "```console\n$ muster up --no-such-flag\nmuster: output\n```\n"
    )
    assert sorted(command_lines(text)) == [
        ["apply", "a", "-f", "-"],
        ["completion", "bash"],
        ["token", "--ttl", "1h"],
        ["up", "--no-such-flag"],
    ]
    (error,) = parse_errors(text)
    assert "--no-such-flag" in error
