"""Splits JSON that is nested too deeply to decode.

The API server stores 10,000 levels, and the decoder raises RecursionError long before that, even for a part that
it only skips. One such object would otherwise hide a whole page or end every watch.
"""

import re

_TOKEN = re.compile(rb'"(?:[^"\\]++|\\.)*+"|(?P<open>[{\[])|(?P<close>[}\]])')


def outline(text: bytes, levels: int) -> tuple[bytes, list[bytes]]:
    """Returns the text with each object or array deeper than `levels` emptied, and the full text of those."""
    kept, removed = [], []
    depth = start = resume = 0
    for token in _TOKEN.finditer(text):
        if token.lastgroup == "open":
            depth += 1
            if depth == levels + 1:
                start = token.start()
        elif token.lastgroup == "close":
            if depth == levels + 1:
                kept.append(text[resume : start + 1])
                removed.append(text[start : token.end()])
                resume = token.start()
            depth -= 1
    return b"".join([*kept, text[resume:]]), removed
