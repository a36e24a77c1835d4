"""Named columns that remember where each row came from, so that an error can say."""

import shlex
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from graphtide_schemas.errors import GraphtideError


class FileError(GraphtideError):
    """A file cannot be read as it is."""


class Block(NamedTuple):
    """Some of a file's rows."""

    frame: pl.DataFrame
    lines: np.ndarray  # on which each row starts, counted from 1
    passed: int  # the file's rows up to here, blank ones included


@dataclass(frozen=True)
class Table:
    name: str
    frame: pl.DataFrame  # text is trimmed, and an empty cell is null
    lines: np.ndarray  # counted from 1
    unit: str = "row"
    delimiter: str | None = None  # None: the columns have types of their own
    assumed_names: bool = False

    def __post_init__(self) -> None:
        if self.frame.is_empty():
            raise FileError(f"{self.name} has no rows of data.")

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, frame=self.frame[rows], lines=self.lines[rows])

    def find(self, names: Iterable[str], taken: Iterable[str | None] = ()) -> str | None:
        """The first of `names` that is a free column, in any letter case."""
        free = [column for column in self.frame.columns if column not in set(taken)]
        folded = {column.casefold(): column for column in reversed(free)}
        found = (name if name in free else folded.get(name.casefold()) for name in names)
        return next(filter(None, found), None)

    def require(self, name: str) -> str:
        if found := self.find([name]):
            return found
        raise self.lacks(f"column {name!r}")

    def lacks(self, what: str, advice: str = "") -> FileError:
        columns = shortened(", ".join(self.frame.columns), 400)
        return FileError(f"{self.name} has no {what}. Its columns are: {columns}. {advice}".strip())

    def error(self, row: int, cause: str) -> FileError:
        return FileError(f"{self.name}, {self.unit} {self.lines[row]}: {cause}")

    def refuse(self, column: str, bad: pl.Series, cause: str) -> None:
        """Raises for the first row that is `bad`, quoting its cell."""

        def quoted(row: int) -> str:
            cell = self.frame[column].slice(row, 1).to_list()[0]
            shown = "the empty cell" if cell is None else repr(shortened(str(cell)))
            return f"{shown} in column {column!r} {cause}"

        self.refuse_rows(bad.arg_true().to_numpy(), quoted)

    def refuse_rows(self, rows: np.ndarray, cause: Callable[[int], str]) -> None:
        """Raises for the first of these rows, if there are any."""
        if len(rows):
            row = int(rows[self.lines[rows].argmin()])
            raise self.error(row, cause(row))


def flag(name: str, value: str) -> str:
    """As it must be typed in a shell."""
    return f"--{name} {shlex.quote(value)}"


def either(name: str, values: Iterable[str]) -> str:
    return " or ".join(flag(name, value) for value in dict.fromkeys(values))


def shortened(text: str, length: int = 60) -> str:
    return text if len(text) <= length else text[:length] + "..."
