"""--out, shared by the commands that write files."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, BinaryIO

import typer

from graphtide_schemas.errors import GraphtideError

Out = Annotated[
    Path | None,
    typer.Option("--out", "-o", metavar="FILE", help="A flat table as .csv or .parquet, or all as .jsonl."),
]
Csv = Annotated[bool, typer.Option("--csv", help="Print the flat table as CSV.")]


def check_out(out: Path, inputs: Iterable[Path | None]) -> None:
    if out.is_dir() or not os.access(out.parent, os.W_OK):
        raise GraphtideError(f"Cannot write to {out}. Name a file in a folder that exists.")
    if out.exists() and any(each and each.exists() and out.samefile(each) for each in inputs):
        raise GraphtideError(f"{out} is an input, and would be replaced. Choose another --out.")


@contextmanager
def replacing(out: Path) -> Iterator[BinaryIO]:
    """The file appears only when it is whole."""
    partial = out.with_name(f"{out.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            yield file
        partial.replace(out)
    finally:
        partial.unlink(missing_ok=True)
