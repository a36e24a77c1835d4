"""Copies of the state. Each carries its columns' declarations, so that any model, or release, can read it."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from graphtide.state.state import State
from graphtide.tables.columns import UNSAVED, Arrays, Column, Table
from graphtide.tables.names import Vocabulary, read_names
from graphtide.tables.replica import Replica

FORMAT = 3


def snapshot(state: State) -> Arrays:
    return {name: array.copy() for name, array in _stored(state.tables, _names(state)).items()}


def _names(state: State) -> Arrays:
    return state.names.packed("names") | state.relations.packed("relations")


def _stored(tables: dict[str, Table], names: Arrays) -> Arrays:
    declared = {name: [column.describe() for column in table.stored()] for name, table in tables.items()}
    return {
        "format": np.array([FORMAT]),
        "columns": np.frombuffer(json.dumps(declared).encode(), np.uint8),
        **names,
        **{
            f"{name}.{column.name}": table[column.name]
            for name, table in tables.items()
            for column in table.stored()
        },
    }


def load(state: State, arrays: Arrays) -> None:
    """Fills a state from a snapshot, which is left as it is, and hands it to the state's reader."""
    state.names = Vocabulary(read_names("names", arrays))
    state.relations = Vocabulary(read_names("relations", arrays))
    for name, descriptions in json.loads(arrays["columns"].tobytes()).items():
        columns = [Column.described_by(each) for each in descriptions]
        table = type(state.tables[name])(columns, len(arrays[f"{name}.{columns[0].name}"]))
        for column in columns:
            table[column.name][:] = arrays[f"{name}.{column.name}"]
        setattr(state, name, table)
    state.take_over(state.reader)
    state.pairs.reindex()
    state.tallies.reindex()
    state.begin_epoch()


class GradualSnapshot:
    """A snapshot that is copied a little at a time, between batches, so that the stream never waits long."""

    def __init__(self, state: State) -> None:
        self.state = state
        self._replica = state.replica = Replica(state.tables)

    def step(self, seconds: float) -> Arrays | None:
        """Copies for about that long. Once it has everything, returns the state as it then stands."""
        state = self.state
        if state.replica is not self._replica:
            # Rows have moved, which paused the stream for longer than this. Starting over might not end.
            return snapshot(state)
        if not _catch_up(state, self._replica, seconds):
            return None
        state.replica = None
        return _stored(self._replica.tables, {name: array.copy() for name, array in _names(state).items()})


def _catch_up(state: State, replica: Replica, seconds: float = math.inf) -> bool:
    state.stream[UNSAVED][:] = True
    return replica.catch_up(state.tables, seconds)


@contextmanager
def borrowed(state: State) -> Iterator[None]:
    """Undoes whatever is done to the state within it. It may be nested.

    The first use makes a replica, which the state keeps. After that only the rows that change are copied.
    """
    earlier = vars(state).copy()
    replica = state.replica = state.replica or Replica(state.tables)
    state.stream[UNSAVED][:] = True
    overwritten = replica.about_to_overwrite(state.tables) if state.is_borrowed else {}
    _catch_up(state, replica)
    names = _names(state)
    state.is_borrowed = True
    try:
        yield
    finally:
        for name in ("reader", "capacity", "is_borrowed"):
            setattr(state, name, earlier[name])
        if state.replica is replica:
            _rewind(state, replica, names)
        else:
            load(state, _stored(replica.tables, names))
            for name, table in state.tables.items():
                table.declare(replica.tables[name].columns.values())  # working space too
        replica.fall_back(state.tables, overwritten)
        state.replica = replica


def _rewind(state: State, replica: Replica, names: Arrays) -> None:
    state.pairs.forget_from(replica.tables["pairs"].size)
    state.tallies.forget_from(replica.tables["tallies"].size)
    state.names.truncate(len(names["names.offsets"]) - 1)
    state.relations.truncate(len(names["relations.offsets"]) - 1)
    state.stream[UNSAVED][:] = True
    replica.rewind(state.tables)
