"""Reads and writes YAML and JSON so that values have the types that kubectl gives them.

Where kubectl silently loses data (a duplicate key, bytes that are not text), the input is rejected instead.
Errors give the line and never the values on it, because kubeconfigs and Secrets pass through here.
"""

import base64
import codecs
import json
import re
from collections.abc import Iterator
from typing import Any

import yaml

from muster.formats.yaml_builder import MAX_BYTES, TOO_DEEP, Document, DocumentBuilder, YamlError
from muster.formats.yaml_scalars import Scalar, resolve

__all__ = ["MAX_BYTES", "Document", "YamlError", "dump", "load", "load_all", "load_documents"]

_TAG = "tag:yaml.org,2002:"
_TAG_TYPES: dict[str, tuple[type, ...]] = {
    "null": (type(None),),
    "bool": (bool,),
    "int": (int,),
    "float": (int, float),
}
# UTF-32 comes first: its little-endian mark starts with that of UTF-16.
_WIDE_ENCODINGS = (
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "UTF-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "UTF-16"),
)
# Files joined with cat keep their byte order marks.
_SEPARATOR = re.compile(r"^\ufeff?---(?:[ \t]*+|[ \t]++#.*+)\n", re.MULTILINE)
_BLANK = re.compile(r"(?:[ \t\n]++|#.*+)*+")
_JSON_START = re.compile(r"[ \t\n]*+[{\[]")
_JSON_TOKEN = re.compile(
    r"""([ \t\n]*+)(?:
        (?P<mark>[{}\[\],:])
      | (?P<string>"(?:[^"\\\x00-\x1f]++|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+")
      | (?P<word>true|false|null|-?(?:0|[1-9][0-9]*+)(?:\.[0-9]++)?(?:[eE][-+]?[0-9]++)?)(?![\w.+-])
      | (?P<end>\Z)
      | (?P<other>)
    )""",
    re.VERBOSE,
)
_JSON_MISTAKES = {
    ("NaN", "Infinity", "-Infinity"): "JSON has no infinite or not-a-number value; quote it if it is text",
    ("//", "/*"): "invalid JSON: comments are not allowed",
}
_MISPLACED_NBSP = re.compile("^[ -]*+\xa0|:\xa0")
_SURROGATE = re.compile("[\ud800-\udfff]")
_UNICODE_LINE_BREAK = re.compile("[\x85\u2028\u2029]")


def load_all(data: bytes, source: str) -> list[tuple[int, Any]]:
    """Each non-empty document with its first line. `source` names the input in errors."""
    return [(document.line, document.value) for document in load_documents(data, source)]


def load(data: bytes, source: str) -> Any:
    """The only document, or None if there is none."""
    documents = load_documents(data, source)
    if len(documents) > 1:
        raise YamlError(source, documents[1].line, "expected one document, but a second starts here")
    return documents[0].value if documents else None


def load_documents(data: bytes, source: str) -> list[Document]:
    """Like `load_all`, but also gives the line of each item of a List."""
    if len(data) > MAX_BYTES:
        raise YamlError(source, 1, f"the input is larger than the limit of {MAX_BYTES >> 20} MiB")
    text, has_invalid_bytes = _decode(data, source)
    builder = DocumentBuilder(source, has_invalid_bytes=has_invalid_bytes)
    for line, part in _split(text):
        if _BLANK.fullmatch(part):
            builder.scalar(None, line)
        elif _JSON_START.match(part):
            _read_json_or_yaml(part, line, builder)
        else:
            _read_yaml(part, line, builder)
    return builder.documents


def dump(value: Any) -> str:
    """One YAML document in kubectl's layout, with sorted keys. Reading it back gives `value`."""
    text: str = yaml.dump(value, Dumper=_Dumper, allow_unicode=True, default_flow_style=False, width=2**30)
    return text.removesuffix("...\n") if text.endswith("\n...\n") else text


def _decode(data: bytes, source: str) -> tuple[str, bool]:
    """The text with Unix line ends, and whether any bytes had to be replaced."""
    encoding = next((name for marks, name in _WIDE_ENCODINGS if data.startswith(marks)), "UTF-8")
    if encoding == "UTF-8" and b"\0" in data[:4]:
        raise YamlError(source, 1, "this is binary, or UTF-16 without a byte order mark; save it as UTF-8")
    try:
        text, has_invalid_bytes = data.decode(encoding), False
    except UnicodeDecodeError:
        text, has_invalid_bytes = data.decode(encoding, "replace"), True
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    # kubectl ends the last line too, which shows in a block scalar at the end of the file.
    return text if text.endswith("\n") else text + "\n", has_invalid_bytes


def _split(text: str) -> Iterator[tuple[int, str]]:
    """Splits at `---` before parsing, so that each part can be YAML or JSON."""
    line, start = 1, 0
    for separator in _SEPARATOR.finditer(text):
        yield line, text[start : separator.start()].removeprefix("\ufeff")
        line += text.count("\n", start, separator.end())
        start = separator.end()
    yield line, text[start:].removeprefix("\ufeff")


class _SyntaxError(YamlError):
    """Text that is not valid in the format tried, JSON or YAML, but may be valid in the other."""


def _read_json_or_yaml(text: str, line: int, builder: DocumentBuilder) -> None:
    checkpoint = builder.checkpoint()
    try:
        _read_json(text, line, builder)
    except _SyntaxError as as_json:
        builder.rewind(checkpoint)
        try:
            _read_yaml(text, line, builder)
        except _SyntaxError as as_yaml:
            # The parser that got further is more likely the format that the author meant.
            raise (as_yaml if as_yaml.line > as_json.line else as_json) from None


def _read_json(text: str, line: int, builder: DocumentBuilder) -> None:
    """Reads a stream of JSON values. The json module would give no lines, and recurses."""
    closers: list[str] = []
    expected, may_close = "a value", False
    for match in _JSON_TOKEN.finditer(text):
        kind = match.lastgroup or ""
        token = match[kind]
        if kind != "end":
            line += match[1].count("\n")
        elif not closers:
            return
        if may_close and token == closers[-1]:
            closers.pop()
            builder.end()
        elif expected == "a comma" and token == ",":
            expected, may_close = "a quoted key" if closers[-1] == "}" else "a value", False
            continue
        elif expected == "a colon" and token == ":":
            expected = "a value"
            continue
        elif expected == "a quoted key" and kind == "string":
            builder.scalar(_json_scalar(token), line)
            expected, may_close = "a colon", False
            continue
        elif expected == "a value" and token in ("{", "["):
            builder.start({} if token == "{" else [], line)
            closers.append("}" if token == "{" else "]")
            expected, may_close = "a quoted key" if token == "{" else "a value", True
            continue
        elif expected == "a value" and kind in ("string", "word"):
            builder.scalar(_json_scalar(token), line)
        else:
            for starts, cause in _JSON_MISTAKES.items():
                # Not retried as YAML, which would read these as strings.
                if kind == "other" and text.startswith(starts, match.end()):
                    raise builder.error(line, cause)
            cause = f"expected {expected}" + (f" or {closers[-1]}" if may_close else "")
            if kind == "end":
                cause = f"the input ends before the closing {closers[-1]}"
            elif kind == "other" and text.startswith('"', match.end()):
                cause = "a string is not closed, or holds a bad escape or a control character"
            raise _SyntaxError(builder.source, line, f"invalid JSON: {cause}")
        expected, may_close = ("a comma", True) if closers else ("a value", False)


def _json_scalar(token: str) -> Scalar:
    if token[0] == '"':
        return _SURROGATE.sub("\ufffd", json.loads(token)) if "\\" in token else token[1:-1]
    # No 64-bit integer is longer, and int() refuses very long numbers.
    value: Scalar = float(token) if len(token) > 20 else json.loads(token)
    return value


def _read_yaml(text: str, first_line: int, builder: DocumentBuilder) -> None:
    data = text.encode()
    parser: Any = yaml.CBaseLoader(data)
    try:
        while event := parser.get_event():
            kind = type(event)
            if kind is yaml.ScalarEvent:
                _read_scalar(event, first_line + event.start_mark.line, builder)
            elif kind is yaml.MappingStartEvent:
                builder.start({}, first_line + event.start_mark.line, event.anchor)
            elif kind is yaml.SequenceStartEvent:
                builder.start([], first_line + event.start_mark.line, event.anchor)
            elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
                builder.end()
            elif kind is yaml.AliasEvent:
                builder.alias(event.anchor, first_line + event.start_mark.line)
    except yaml.MarkedYAMLError as error:
        line, cause = _describe_error(error, text, first_line)
        raise _SyntaxError(builder.source, line, f"invalid YAML: {cause}") from None
    except yaml.reader.ReaderError as error:
        line = first_line + data.count(b"\n", 0, error.position)
        raise _SyntaxError(builder.source, line, f"invalid YAML: {error.reason}") from None
    except UnicodeDecodeError:
        raise _SyntaxError(builder.source, first_line, "invalid YAML: a tag is not valid UTF-8") from None


def _describe_error(error: yaml.MarkedYAMLError, text: str, first_line: int) -> tuple[int, str]:
    """The line to look at and the cause. libyaml's own wording is constant, so it leaks nothing."""
    lines = text.split("\n")[:-1]
    cause, context = str(error.problem), error.context_mark
    # A missing colon or quote is noticed only later; the mistake is where the token began.
    noticed_late = "expected ':'" in cause or "unexpected end of stream" in cause
    mark = context if noticed_late and context else error.problem_mark
    index = min(mark.line if mark else 0, len(lines) - 1)
    content = lines[index].lstrip(" \t")
    indent = lines[index].removesuffix(content)
    if "\t" in indent:
        cause = "a tab is used for indentation; use spaces"
    elif "nesting depth" in cause:
        # libyaml looks ahead, so its own higher limit can trip before ours.
        cause = TOO_DEEP
    elif content.startswith("```"):
        cause = "this is a Markdown code fence; remove the line"
    elif nbsp_line := _misplaced_nbsp_line(lines, index):
        index, cause = nbsp_line - 1, "a no-break space stands where YAML needs a plain space"
    elif "{{" in content:
        cause += "; is this a template, with {{ }} left in it?"
    elif content.startswith("%"):
        cause = "directives (%) are not supported; remove the line"
    elif error.context and context:
        cause += f" ({error.context} that starts on line {first_line + context.line})"
    return first_line + index, cause


def _misplaced_nbsp_line(lines: list[str], index: int) -> int | None:
    """The number of the line with a misplaced no-break space. The parser often fails only on the next line."""
    nearby = range(max(index - 1, 0), index + 1)
    return next((candidate + 1 for candidate in nearby if _MISPLACED_NBSP.search(lines[candidate])), None)


def _read_scalar(event: Any, line: int, builder: DocumentBuilder) -> None:
    value = event.value
    if value == "<<" and (event.tag == _TAG + "merge" or not (event.tag or event.style or event.anchor)):
        builder.merge_key(line)
        return
    if event.tag:
        value = _resolve_tagged(value, event.tag, line, builder)
    elif not event.style:
        value = resolve(value)
    builder.scalar(value, line, event.anchor)


def _resolve_tagged(text: str, tag: str, line: int, builder: DocumentBuilder) -> Scalar:
    name = tag.removeprefix(_TAG)
    if name == "binary":
        try:
            return base64.b64decode("".join(text.split()), validate=True).decode()
        except UnicodeDecodeError:
            raise builder.error(
                line, "a !!binary value is not UTF-8 text; drop the tag to keep base64"
            ) from None
        except ValueError:
            raise builder.error(line, "a !!binary value is not valid base64") from None
    if name not in _TAG_TYPES:
        return text
    value = resolve(text)
    if type(value) not in _TAG_TYPES[name]:
        raise builder.error(line, f"the value does not fit its tag !!{name}")
    return value


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _represent_string(dumper: Any, text: str) -> Any:
    style = None
    if _UNICODE_LINE_BREAK.search(text):
        style = '"'
    elif "\n" in text:
        style = "|"
    elif (
        not isinstance(resolve(text), str)
        or dumper.resolve(yaml.ScalarNode, text, (True, False)) != _TAG + "str"
    ):
        # The second test covers what only other parsers read as another type, such as dates and 12:30.
        style = '"'
    return dumper.represent_scalar(_TAG + "str", text, style)


_Dumper.add_representer(str, _represent_string)
_Dumper.add_multi_representer(str, lambda dumper, text: _represent_string(dumper, str.__str__(text)))
