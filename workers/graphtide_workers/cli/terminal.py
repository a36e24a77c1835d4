"""Progress and tables for people. Results go to standard output, and all else to standard error."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from graphtide.config.options import Report


def plain(text: object) -> str:
    """Users' text with its control characters spelled out, so that it cannot drive the terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in str(text))


def note(message: str) -> None:
    print(plain(message), file=sys.stderr, flush=True)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]], title: str | None = None) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    columns = [Column(plain(heading), overflow="fold") for heading in headings]
    table = Table(*columns, title=title and plain(title), title_justify="left", box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*map(plain, row))
    width = None if sys.stdout.isatty() else 200
    Console(markup=False, emoji=False, highlight=False, width=width).print(table)


@contextmanager
def progress_bars(shown: bool = True) -> Iterator[Report]:
    """One bar for each stage that is reported."""
    from rich import progress
    from rich.console import Console

    tasks: dict[str, progress.TaskID] = {}
    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        console=Console(stderr=True),
        disable=not shown,
        redirect_stdout=False,
        refresh_per_second=4,
    ) as bars:

        def report(stage: str, done: int, total: int) -> None:
            if stage not in tasks:
                tasks[stage] = bars.add_task(plain(stage))
            bars.update(tasks[stage], completed=done, total=total or None)

        yield report
