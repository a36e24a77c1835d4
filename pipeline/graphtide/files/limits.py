"""How much a file may hold. The limits sit far above real use, and keep a small file from filling memory."""

from graphtide.files.table import FileError

MAX_TEXT_BYTES = 1 << 31
MAX_ROW_BYTES = 1 << 22
MAX_COLUMNS = 2000
MAX_BRACKETS = 2000  # in one row of JSON, which bounds its nesting
FREE_BYTES = 1 << 28  # any file may unpack to this much,
MAX_EXPANSION = 200  # and beyond it to so many times its own size
FREE_EMPTY_ROWS = 1 << 20  # a whole spreadsheet
EMPTY_ROWS_PER_ROW = 4
FREE_CELLS = 1 << 24
CELLS_PER_VALUE = 100


def check_expansion(name: str, packed: int, unpacked: int, free: int = FREE_BYTES) -> None:
    if unpacked > max(free, MAX_EXPANSION * packed):
        raise FileError(
            f"{name} unpacks to more than {free >> 20} MiB and {MAX_EXPANSION} times its size. "
            "If it really holds that much, save it as uncompressed CSV."
        )


def check_columns(name: str, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise FileError(f"{name} has more than {MAX_COLUMNS:,} columns, which is the limit.")


def check_empty_rows(name: str, empty: int, filled: int) -> None:
    if empty > FREE_EMPTY_ROWS + EMPTY_ROWS_PER_ROW * filled:
        raise FileError(
            f"{name} has {empty:,} blank rows and comments among its first {empty + filled:,} rows. The "
            f"limit is {FREE_EMPTY_ROWS:,}, and {EMPTY_ROWS_PER_ROW} for each row of data. Remove them."
        )


def check_sparseness(name: str, cells: int, values: int) -> None:
    """A cell takes memory even if its row lacks the key."""
    if cells > max(FREE_CELLS, CELLS_PER_VALUE * values):
        raise FileError(
            f"{name}: its rows share so few keys that under 1 cell in {CELLS_PER_VALUE} would be filled. "
            "Export only the keys that you need."
        )
