"""JSON Lines, and JSON documents that hold a list of rows, as blocks of rows."""

import io
import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from graphtide.files import limits
from graphtide.files.table import Block, FileError, either
from graphtide.files.text import BLOCK_BYTES, Lines, too_long, whole_lines

_SPACE = re.compile(r"\s*")
_LIST_OF_OBJECTS = re.compile(r"\[\s*\{")
_KEY = r'"[^"\\]*"\s*:'
_LONG_INTEGER = r"[:,\[]\s*-?\d{20,}\s*[,\]}]"
_STRING_OR_LONG_INTEGER = re.compile(r'"(?:[^"\\]++|\\.)*+"?|(?<![\d.])(-?\d{20,}+)(?![.eE])')


def _refuse_constant(constant: str) -> None:
    raise ValueError(f"{constant} is not a JSON number")


_DECODER = json.JSONDecoder(parse_constant=_refuse_constant, parse_int=str)


def json_blocks(name: str, pieces: Iterator[Lines], records: str | None, is_lines: bool) -> Iterator[Block]:
    """`records` is the key of a document's rows. Unless `is_lines`, the text shows which form it has."""
    first = next(pieces)
    pieces = chain([first], pieces)
    if records or not (is_lines or _is_one_row_a_line(first.text)):
        yield from _document_blocks(name, _Document(name, pieces).rows(records))
        return
    for text, line in whole_lines(name, pieces):
        rows = pl.Series([text[:-1].decode()]).str.split("\n")[0].str.strip_chars()
        filled = rows != ""
        yield _block(name, rows.filter(filled), filled.arg_true().to_numpy() + line, line + len(rows) - 1)


def _is_one_row_a_line(text: bytes) -> bool:
    """A first line that only wraps a list is a document, as when CloudTrail's files are joined."""
    match = re.match(rb"\s*+(\{[^\n]*\})[ \t]*+\n\s*+[^\s,\]}]", text)
    if match is None:
        return False
    try:
        values = list(_DECODER.decode(match[1].decode()).values())
    except (ValueError, RecursionError):
        return True  # so that the line is named
    return len(values) != 1 or not isinstance(values[0], list)


def _document_blocks(name: str, rows: Iterable[tuple[str, int]]) -> Iterator[Block]:
    texts: list[str] = []
    lines: list[int] = []
    size = 0
    count = 0
    for text, line in rows:
        texts.append(text.replace("\n", " "))
        lines.append(line)
        size += len(text)
        count += 1
        if size > BLOCK_BYTES // 4:
            yield _block(name, pl.Series(texts), np.array(lines), count)
            texts = []
            lines = []
            size = 0
    yield _block(name, pl.Series(texts, dtype=pl.String), np.array(lines), count)


def _block(name: str, rows: pl.Series, lines: np.ndarray, passed: int) -> Block:
    """`rows` are the texts of objects."""
    if rows.is_empty():
        return Block(pl.DataFrame(), lines, passed)
    most = limits.MAX_BRACKETS
    for bad, cause in (
        (~rows.str.starts_with("{"), 'a row of JSON is one whole object, such as {"source": "a", ...}'),
        (rows.str.count_matches(r"[\[{]") > most, f"more than {most} lists and objects"),
    ):
        if bad.any():
            raise FileError(f"{name}, line {lines[bad.arg_true()[0]]}: {cause}.")
    text = rows.str.join("\n")
    if text.str.contains(_LONG_INTEGER)[0]:  # polars takes no integer beyond 128 bits, but reads it from text
        text[0] = _STRING_OR_LONG_INTEGER.sub(lambda each: f'"{each[1]}"' if each[1] else each[0], text[0])
    data = text[0].encode()
    keys = rows.str.extract_all(_KEY).explode()
    limits.check_columns(name, keys.n_unique())  # first, since polars takes quadratic time over many keys
    objects = len(rows) + text.str.count_matches(r"\}\s*,\s*\{")[0]
    limits.check_sparseness(name, objects * keys.n_unique(), len(keys))
    try:
        schema = pl.scan_ndjson(io.BytesIO(data), infer_schema_length=None).collect_schema()
        columns = sum(map(_leaves, schema.values()))
        limits.check_columns(name, columns)
        limits.check_sparseness(name, objects * columns, len(keys))
        frame = pl.read_ndjson(io.BytesIO(data), schema=schema) if columns else pl.DataFrame()
    except pl.exceptions.PolarsError as error:
        for line, row in zip(lines, rows, strict=True):
            try:
                _DECODER.decode(row)
            except (ValueError, RecursionError) as cause:
                raise _invalid(name, line, cause) from None
        raise FileError(f"{name}, lines {lines[0]} to {lines[-1]}: {error}") from None
    if columns and len(frame) != len(rows):
        raise FileError(f"{name}, lines {lines[0]} to {lines[-1]}: a line holds more than one object.")
    return Block(frame, lines[: len(frame)], passed)


def _leaves(dtype: Any) -> int:
    if dtype == pl.Struct:
        return sum(_leaves(field.dtype) for field in dtype.fields)
    return _leaves(dtype.inner) if dtype == pl.List else 1


def _invalid(name: str, line: int, error: Exception) -> FileError:
    return FileError(f"{name}, line {line}: not valid JSON ({getattr(error, 'msg', error)}).")


class _Document:
    """Steps through a document one value at a time, since the whole would take many times its size."""

    def __init__(self, name: str, pieces: Iterator[Lines]) -> None:
        self._name = name
        self._pieces = pieces
        self._text = ""
        self._at = 0
        self._line = 1

    def rows(self, records: str | None) -> Iterator[tuple[str, int]]:
        """Each row's text and line. An object that holds no list of objects is a row itself."""
        if self._peek() == "[":
            yield from self._list()
        while mark := self._peek():
            if mark != "{":
                raise _invalid(self._name, self._line, ValueError("Expecting an object"))
            yield from self._object(records)

    def _list(self) -> Iterator[tuple[str, int]]:
        for _ in self._members("]"):
            yield self._value()

    def _object(self, records: str | None) -> Iterator[tuple[str, int]]:
        line = self._line
        lists: list[str] = []
        others: list[str] = []
        for _ in self._members("}"):
            key, _ = self._value()
            self._expect(":")
            title = json.loads(key) if key.startswith('"') else key
            if self._peek() == "[" and _LIST_OF_OBJECTS.match(self._text, self._at):
                lists.append(title)
                if len(lists) > 1 and not records:
                    choices = either("records", lists)
                    raise FileError(f"{self._name} holds several lists of objects. Give {choices}.")
                yield from (row for row in self._list() if records in (None, title))
            else:
                others.append(f"{key}:{self._value()[0]}")
            limits.check_columns(self._name, len(lists) + len(others))
        if records and records not in lists:
            raise FileError(f"{self._name} has no list of objects named {records!r}.")
        if not lists:
            yield "{" + ",".join(others) + "}", line

    def _members(self, closing: str) -> Iterator[None]:
        self._move_to(self._at + 1)
        while self._peek() != closing:
            yield
            if self._peek() != closing:
                self._expect(",")
        self._move_to(self._at + 1)

    def _value(self) -> tuple[str, int]:
        self._peek()
        line = self._line
        try:
            _, end = _DECODER.raw_decode(self._text, self._at)
        except (ValueError, RecursionError) as error:
            reached = min(getattr(error, "pos", self._at), len(self._text.rstrip()))
            if reached - self._at > limits.MAX_ROW_BYTES:
                raise too_long(self._name, line) from None
            raise _invalid(self._name, line + self._text.count("\n", self._at, reached), error) from None
        text = self._text[self._at : end]
        self._move_to(end)
        return text, line

    def _expect(self, mark: str) -> None:
        if self._peek() != mark:
            raise _invalid(self._name, self._line, ValueError(f"Expecting {mark!r}"))
        self._move_to(self._at + 1)

    def _peek(self) -> str:
        """The next character that is not a space, with the longest row in view behind it."""
        while True:
            if self._text[self._at : self._at + 1].isspace():
                self._move_to(_SPACE.match(self._text, self._at).end())  # type: ignore[union-attr]
            is_short = len(self._text) - self._at <= limits.MAX_ROW_BYTES
            if not (is_short and (piece := next(self._pieces, None))):
                return self._text[self._at : self._at + 1]
            self._text = self._text[self._at :] + piece.text.decode()
            self._at = 0

    def _move_to(self, position: int) -> None:
        self._line += self._text.count("\n", self._at, position)
        self._at = position
