"""From routers' blocks to one sequence of rows, merged by event time. It consults no clock."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pyarrow as pa

from graphtide.store.chunks import Arrays, nested, part_of
from graphtide_workers.inbox.due import merge_times
from graphtide_workers.inbox.lanes import for_every_lane
from graphtide_workers.inbox.messages import (
    EARLIEST,
    LATEST,
    NO_ROWS,
    QUERY_LANE,
    Block,
    FirstFormatBlock,
    joined,
    pack_rows,
    unpack_rows,
)
from graphtide_workers.inbox.pieces import Pieces
from graphtide_workers.inbox.resends import Marks, Resends


@dataclass
class _Source:
    """One router, as this shard knows it. One that has not been heard from may have a backlog."""

    watermark: int = EARLIEST
    received: int = 0
    offsets: list[int] = field(default_factory=lambda: [0] * QUERY_LANE)  # after the last event let through
    rows: pa.RecordBatch = field(default_factory=lambda: NO_ROWS)


class Intake:
    def __init__(self, memory: Resends | None = None) -> None:
        self.resends = 0  # since this object was made
        self.pieces = Pieces()
        self._resends = memory or Resends()
        self._sources: list[_Source] = []

    @property
    def waiting(self) -> int:
        return sum(len(source.rows) for source in self._sources)

    def held(self) -> list[tuple[int, pa.RecordBatch]]:
        """Each router, and its rows that wait."""
        return [(router, source.rows) for router, source in enumerate(self._sources)]

    def note(self) -> dict[str, list]:
        """By router: how many of its rows are done with, and how far into each input topic they reach."""
        return {
            "applied": [source.received - len(source.rows) for source in self._sources],
            "offsets": [list(source.offsets) for source in self._sources],
        }

    def admit(self, block: Block) -> pa.RecordBatch:
        """The rows that this block lets through, its own or others'."""
        self._sources += [_Source() for _ in range(len(self._sources), max(block.routers, block.router + 1))]
        source = self._sources[block.router]
        rows = self._resends.drop(block.router, block.rows)
        self.resends += len(block.rows) - len(rows)
        source.received += len(block.rows)
        source.rows = joined([source.rows, rows])
        source.watermark = LATEST if block.watermark is None else block.watermark

        return _merged([self._release(source, block) for source in self._sources if len(source.rows)])

    def take_out(self, choose: Callable[[pa.RecordBatch, int], np.ndarray]) -> pa.RecordBatch:
        """Lets waiting rows through before their turn. `choose` gets a router's rows and its number."""
        taken = []
        for router, source in enumerate(self._sources):
            chosen = choose(source.rows, router)
            rows = source.rows.filter(chosen)
            source.rows = source.rows.filter(~chosen)
            taken.append((rows, merge_times(rows)))
        return _merged(taken)

    def release_up_to(self, offsets: list[list[int]]) -> pa.RecordBatch:
        """The waiting events below these offsets, which are by router and lane, and every waiting query."""

        def is_below(rows: pa.RecordBatch, router: int) -> np.ndarray:
            limits = for_every_lane(offsets[router])
            limits[QUERY_LANE] = LATEST
            return rows["offset"].to_numpy() < limits[rows["lane"].to_numpy()]

        for source, reached in zip(self._sources, offsets, strict=False):
            source.offsets = list(reached)
        return self.take_out(is_below)

    def add_router(self, waiting: pa.RecordBatch, offsets: list[int]) -> None:
        """After a reshard, for each router in turn: the rows that still wait, and where the others ended."""
        self._sources.append(_Source(received=len(waiting), offsets=list(offsets), rows=waiting))

    def snapshot(self) -> Arrays:
        sources = [(source.watermark, source.received, source.offsets) for source in self._sources]
        contents = {f"rows.{router}": pack_rows(source.rows) for router, source in enumerate(self._sources)}
        contents["marks"] = json.dumps({"sources": sources}).encode()
        arrays = {name: np.frombuffer(content, np.uint8) for name, content in contents.items()}
        return arrays | nested(resends=self._resends.snapshot(), pieces=self.pieces.snapshot())

    @classmethod
    def restore(cls, arrays: Arrays, clock: int = EARLIEST) -> Self:
        """`clock` is the event time that the snapshot had reached, which those up to 0.2.0 do not say.

        It tells a stream's resends from its restart. Without it, only files' marks hold.
        """
        marks = json.loads(arrays["marks"].tobytes())
        if "streams" in marks:
            intake = cls(Resends(marks=Marks.named(marks["streams"], until=clock)))
        else:
            intake = cls(Resends.restore(part_of(arrays, "resends")))
        intake.pieces = Pieces.restore(part_of(arrays, "pieces"))
        for router, (watermark, received, offsets) in enumerate(marks["sources"]):
            rows = unpack_rows(arrays[f"rows.{router}"].tobytes())
            intake._sources.append(_Source(watermark, received, offsets, rows))
        return intake

    @classmethod
    def succeeding(cls, intakes: Sequence["Intake"]) -> Self:
        """For a shard of a new layout, from all the old ones'. It has their memory of resends and no rows."""
        return cls(Resends.merged([intake._resends for intake in intakes]))

    def _release(self, source: _Source, block: Block) -> tuple[pa.RecordBatch, np.ndarray]:
        """Its first rows, up to the time that every other router has reached."""
        reached = min((other.watermark for other in self._sources if other is not source), default=LATEST)
        if isinstance(block, FirstFormatBlock):
            due = np.maximum.accumulate(source.rows["due"].to_numpy())
        else:
            due = merge_times(source.rows)
        count = int(np.searchsorted(due, reached, side="right"))
        rows, source.rows = source.rows.slice(0, count), source.rows.slice(count)
        lanes = rows["lane"].to_numpy()
        offsets = for_every_lane(source.offsets)
        np.maximum.at(offsets, lanes, rows["offset"].to_numpy() + 1)
        offsets[QUERY_LANE] = 0
        source.offsets = offsets[: np.max(np.flatnonzero(offsets) + 1, initial=QUERY_LANE)].tolist()
        return rows, due[:count]


def _merged(runs: list[tuple[pa.RecordBatch, np.ndarray]]) -> pa.RecordBatch:
    """Each run is one router's rows, with the times that they merge by."""
    merged = joined([rows for rows, _ in runs])
    if sum(len(rows) > 0 for rows, _ in runs) < 2:
        return merged
    return merged.take(np.argsort(np.concatenate([due for _, due in runs]), kind="stable"))
