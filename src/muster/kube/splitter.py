"""Splits a list's JSON into its items as it arrives, so that a list of any length takes the memory of one item."""

import re

import msgspec

_PLAIN = rb'[^"{}\[\]]++|"(?:[^"\\]++|\\.)*+"'
_ITEM_DEPTH = 3  # In the list, its array and the item.


def _skip_pattern(levels: int) -> re.Pattern[bytes]:
    """A pattern that skips strings, and whole objects and arrays that nest no deeper than this."""
    pattern = rb"(?:%s)*+" % _PLAIN
    for _ in range(levels):
        pattern = rb"(?:%s|[{\[]%s[}\]])*+" % (_PLAIN, pattern)
    return re.compile(pattern)


# Deeper nesting is still followed, a bracket at a time.
_TO_BRACKET, _THROUGH_ITEM = _skip_pattern(0), _skip_pattern(12)
_array_decoder = msgspec.json.Decoder(list[msgspec.Raw])


class ListSplitter:
    def __init__(self) -> None:
        self.frame = bytearray()  # The list so far, without its items.
        self._text = bytearray()  # From the start of an item that has not ended, or what is yet to be read.
        self._offset = self._depth = 0
        self._in_array = False

    def feed(self, chunk: bytes) -> list[bytes]:
        """Returns the items that this completes."""
        self._text += chunk
        items: list[bytes] = []
        while True:
            in_item = self._in_array and self._depth >= _ITEM_DEPTH
            skipped = (_THROUGH_ITEM if in_item else _TO_BRACKET).match(self._text, self._offset)
            assert skipped
            self._offset = end = skipped.end()
            mark = bytes(self._text[end : end + 1])
            if mark in (b"", b'"'):  # The rest has yet to come.
                return items
            self._depth += 1 if mark in b"{[" else -1
            self._offset += 1
            if not self._in_array or self._depth < _ITEM_DEPTH - 1:
                self.frame += self._take(self._offset)
                self._in_array = mark == b"[" and self._depth == _ITEM_DEPTH - 1
            elif not in_item:
                self._take(end)  # The comma.
            elif self._depth < _ITEM_DEPTH:
                items.append(self._take(self._offset))
                if len(items) == 1:
                    items += self._take_similar_items(items[0])

    def _take_similar_items(self, item: bytes) -> list[bytes]:
        """Guesses where the last item begins, and lets the much faster JSON decoder split what is before it.

        After a wrong guess that text is no array, and nothing is taken.
        """
        kind, key, _ = item.partition(b'"metadata"')
        end = self._text.rfind(b"," + kind + key)
        if end <= 0 or not self._text.startswith(b","):
            return []
        try:
            items = [bytes(raw) for raw in _array_decoder.decode(b"[" + self._text[1:end] + b"]")]
        except (msgspec.DecodeError, RecursionError):
            return []
        del self._text[:end]
        return items

    def _take(self, length: int) -> bytes:
        taken = bytes(self._text[:length])
        del self._text[:length]
        self._offset -= length
        return taken
