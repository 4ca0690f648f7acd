"""Every relative link and anchor in the Markdown files resolves."""

import re
from collections import Counter
from urllib.parse import unquote, urlsplit

from tests.docs.pages import PAGES, ROOT, for_every_page, without_code_blocks
from tools.docs.markdown import anchor


def links(page):
    """The path and fragment of each relative link or image."""
    text = re.sub(r"`[^`]+`", "code", without_code_blocks(page.read_text("utf-8")))
    targets = map(urlsplit, re.findall(r"\]\(([^)\s]+)", text) + re.findall(r"^\[.+?\]: +(\S+)", text, re.M))
    return [(unquote(target.path), target.fragment) for target in targets if not target.scheme]


def anchors(page):
    headings = re.findall(r"^#+ (.+)", without_code_blocks(page.read_text("utf-8")), re.MULTILINE)
    counts = Counter(anchor(re.sub(r"\]\(.*?\)", "", heading)) for heading in headings)
    return {
        f"{name}-{repeat}" if repeat else name for name, count in counts.items() for repeat in range(count)
    }


def broken_links(page):
    known_anchors, broken = {}, []
    for path, fragment in links(page):
        target = page.parent / path if path else page
        if fragment and target.is_file() and target not in known_anchors:
            known_anchors[target] = anchors(target)
        if not target.exists() or (fragment and fragment not in known_anchors.get(target, ())):
            broken.append(f"{path}#{fragment}".removesuffix("#"))
    return broken


@for_every_page
def test_links_resolve(page):
    assert broken_links(page) == []


def test_every_page_of_the_docs_is_in_an_index():
    docs = ROOT / "docs"
    indexes = list(docs.rglob("README.md"))
    listed = {(index.parent / path).resolve() for index in indexes for path, _ in links(index)}
    pages = {page.resolve() for page in PAGES if docs in page.parents and page != docs / "README.md"}
    assert len(pages) > len(indexes)
    assert pages - listed == set()


def test_the_check_finds_missing_files_and_anchors_and_ignores_code(tmp_path):
    (tmp_path / "other.md").write_text("# `muster up`, again\n## Twice\n## Twice\n```sh\n# A comment\n```\n")
    page = tmp_path / "page.md"
    page.write_text(
        "# Here\n[a](other.md#muster-up-again) [b](other.md#twice-1) [c](#here) [d](https://example.com/x#y)\n"
        "`[a-z](code)` [`e`](absent.md) ![f](absent.png) [g](other.md#a-comment) [h](#there)\n"
    )
    assert broken_links(page) == ["absent.md", "absent.png", "other.md#a-comment", "#there"]
