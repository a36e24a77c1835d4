"""An exception that one record causes costs that record alone."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from confluent_kafka import KafkaException

from graphtide_schemas.errors import GraphtideError
from graphtide_schemas.formats import BadRecord

_REASON_CHARACTERS = 300


class Poisoned(Exception):
    """Work on some records failed, and one of them may be the cause. The text suits a dead letter."""


@contextmanager
def suspecting_records() -> Iterator[None]:
    """Raises Poisoned for any failure but an outage, a limit that was reached, or a request to stop."""
    try:
        yield
    except BadRecord as error:
        raise Poisoned(str(error)) from error
    except (GraphtideError, KafkaException, MemoryError, OSError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # a panic in a Rust library is no Exception
        raise Poisoned(f"it caused {type(error).__name__}: {error!s:.{_REASON_CHARACTERS}}") from error


def isolate(work: Callable[[int, int], object], start: int, end: int) -> dict[int, Poisoned]:
    """Call `work(start, end)`, and where it fails on each half in turn. Returns the records that fail alone.

    A call that fails must leave nothing behind.
    """
    try:
        with suspecting_records():
            work(start, end)
        return {}
    except Poisoned as failure:
        if end - start <= 1:
            return {start: failure}
    middle = (start + end) // 2
    return isolate(work, start, middle) | isolate(work, middle, end)
