"""The repository's Markdown files, split into prose and code blocks."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
_FOLDERS = [path for path in ROOT.iterdir() if path.is_dir() and path.name[0] != "." and path.name != "dist"]
PAGES = sorted([*ROOT.glob("*.md"), *(page for folder in _FOLDERS for page in folder.rglob("*.md"))])
for_every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))

_CODE_BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


def without_code_blocks(text):
    return _CODE_BLOCK.sub("", text)


def code_blocks(text, *languages):
    return [code for language, code in _CODE_BLOCK.findall(text) if language in languages]
