"""Keeps secrets out of operation logs and messages."""

import re

HIDDEN = "[hidden]"
_MIN_SECRET_LENGTH = 4  # Hiding every "1" or "no" would make a log useless and protect nothing.
_LONGEST_LINE = 64 * 1024

_KEY_BEGINS, _KEY_ENDS = (re.compile(rf"-----{edge} [A-Z ]*PRIVATE KEY-----") for edge in ("BEGIN", "END"))
_SECRET_PATTERNS = re.compile(
    r"\b[a-z0-9]{6}\.[a-z0-9]{16}\b"  # A Kubernetes bootstrap token.
    r"|(?<![\w-])eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]{8,}"  # A JWT.
    r"|\bmuster(?:node)?\d\.[\w-]{16,}"
    r"|\bS[OAU][A-Z2-7]{56}\b"  # A NATS seed.
)
_LABELLED = re.compile(
    r"""(--(?:token|password|certificate-key)(?:=| +)|client-key-data: )(?:'[^'\n]*'|"[^"\n]*"|\S)+"""
)
_URL_PASSWORD = re.compile(r"(://[^/\s:@]{0,256}:)[^/\s]+(?=@)")


class Redactor:
    """Hides known secret values, and anything that looks like a key or token."""

    def __init__(self) -> None:
        self._values: list[str] = []

    def hide(self, value: str) -> None:
        """Registers a secret. Each of its lines is hidden separately, since output is logged by line."""
        lines = {line.strip() for line in value.splitlines()}
        values = {*self._values, *(line for line in lines if len(line) >= _MIN_SECRET_LENGTH)}
        self._values = sorted(values, key=len, reverse=True)

    def redact(self, text: str) -> str:
        stream = RedactingStream(self)
        return stream.feed(text) + stream.end()

    def redact_line(self, line: str) -> str:
        for value in self._values:
            line = line.replace(value, HIDDEN)
        for labelled in (_LABELLED, _URL_PASSWORD):
            line = labelled.sub(rf"\1{HIDDEN}", line)
        return _SECRET_PATTERNS.sub(HIDDEN, line)

    @property
    def longest(self) -> int:
        return len(self._values[0]) if self._values else 0


class RedactingStream:
    """Redacts text that arrives in chunks. It buffers an unfinished line, which may end inside a secret."""

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._buffered = ""
        self._in_key = False

    def feed(self, text: str) -> str:
        *lines, self._buffered = (self._buffered + text).split("\n")
        redacted = "".join(self._line(f"{line}\n") for line in lines)
        margin = max(self._redactor.longest, 4096)
        if len(self._buffered) > _LONGEST_LINE + margin:
            whole = self._line(self._buffered)
            redacted, self._buffered = redacted + whole[:-margin], whole[-margin:]
        return redacted

    def end(self) -> str:
        buffered, self._buffered = self._buffered, ""
        return self._line(buffered)

    def _line(self, line: str) -> str:
        kept = ""
        while edge := (_KEY_ENDS if self._in_key else _KEY_BEGINS).search(line):
            kept += "" if self._in_key else line[: edge.start()] + HIDDEN
            line, self._in_key = line[edge.end() :], not self._in_key
        return self._redactor.redact_line(kept if self._in_key else kept + line)
