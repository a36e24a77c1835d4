"""A table of records. A topic cannot be corrected, so its bad rows are left out and the rest is read."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from graphtide.files.table import FileError, Table


class BadRows(FileError):
    """Reads as the error for the first of them."""

    def __init__(self, table: Table, causes: dict[int, str]) -> None:
        row = next(iter(causes))
        super().__init__(str(Table.error(table, row, causes[row])))
        self.table_name = table.name
        self.causes = {int(table.lines[row]): cause for row, cause in causes.items()}  # by line


@dataclass(frozen=True)
class RecordTable(Table):
    def refuse_rows(self, rows: np.ndarray, cause: Callable[[int], str]) -> None:
        if len(rows):
            raise BadRows(self, {row: cause(row) for row in rows.tolist()})

    def find(self, names: Iterable[str], taken: Iterable[str | None] = ()) -> str | None:
        """`card.id` is another way to write `card_id`."""
        return super().find([each for name in names for each in (name, name.replace(".", "_"))], taken)

    def without(self, bad: BadRows) -> "RecordTable | None":
        """None if no row is left."""
        kept = np.flatnonzero(~np.isin(self.lines, list(bad.causes)))
        return self.take(kept) if len(kept) else None
