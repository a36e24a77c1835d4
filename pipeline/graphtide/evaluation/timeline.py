"""A stream as integer columns, its split by time, and a walk through it that never shows the future."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from graphtide.config.options import Report
from graphtide_schemas.columns import ENTITY, EVENTS, EventSource
from graphtide_schemas.errors import GraphtideError
from graphtide_schemas.kinds import Entity, Kind
from graphtide_schemas.records import to_microseconds

if TYPE_CHECKING:
    from graphtide.engine import Engine

BLOCK = 16_384
TEST_FROM = 0.85
TRAINING_SHARE = 70 / 85  # of what precedes the test period; the rest is for validation

TestFrom = float | datetime  # a quantile of the events' times, or a time, in UTC if it has no zone


class CannotEvaluate(GraphtideError):
    pass


@dataclass(frozen=True)
class Period:
    """Rows `start` to `stop`. Baselines may learn from the rows before `start`."""

    start: int
    stop: int

    def holds(self, rows: np.ndarray) -> np.ndarray:
        return (rows >= self.start) & (rows < self.stop)


@dataclass(frozen=True)
class FirstRows:
    """The first `length` rows of a source, without reading them."""

    source: EventSource
    length: int

    def __len__(self) -> int:
        return self.length

    def slice(self, offset: int, length: int) -> pa.RecordBatch:
        return self.source.slice(offset, max(min(length, self.length - offset), 0))


class Timeline:
    """Entities and relations are numbered; a link is an anchor with one of its other participants.

    By row: `times`, `kinds`, `anchors`, `relations`, and `scored` (false for labels and the start graph).
    By link: `link_rows`, `link_targets`. `numbers` maps each numeric attribute to its rows and values.
    """

    def __init__(self, events: EventSource, transient: frozenset[str] = frozenset()) -> None:
        if not len(events):
            raise CannotEvaluate("there are no events to evaluate")
        self.events = events
        self._block, self._block_start = events.slice(0, 0), 0
        blocks = [_columns(events.slice(start, BLOCK), start) for start in range(0, len(events), BLOCK)]
        rows, members, numbers = (pl.concat(frames) for frames in zip(*blocks, strict=True))
        self.times = rows["time"].to_numpy()
        self.kinds = rows["kind"].to_numpy()
        self.relations = rows["relation"].rank("dense").to_numpy().astype(np.int64) - 1
        self.relation_names: list[str] = rows["relation"].unique().sort().to_list()
        self.scored = (self.kinds != Kind.LABEL) & ~rows["start"].to_numpy()
        self.numbers = {
            str(name): (group["row"].to_numpy(), group["number"].to_numpy())
            for (name,), group in numbers.group_by("name", maintain_order=True)
        }
        self._number_entities(members, transient)

    def _number_entities(self, members: pl.DataFrame, transient: frozenset[str]) -> None:
        self._entities = members.group_by("type", "id", maintain_order=True).agg(pl.col("row").first())
        self._entities = self._entities.with_row_index("code")
        self.first_rows = self._entities["row"].to_numpy()
        names = [self._entities[name].to_arrow().cast(pa.string()) for name in ("type", "id")]
        self.entities = pa.StructArray.from_arrays(names, fields=list(ENTITY))
        codes, rows = self._codes(members), members["row"].to_numpy()
        is_anchor = np.diff(rows, prepend=-1) != 0
        is_link = ~is_anchor & ~members["type"].is_in(list(transient)).to_numpy()
        self.anchors = codes[is_anchor]
        self.link_rows, self.link_targets = rows[is_link], codes[is_link]

    def _codes(self, names: pl.DataFrame) -> np.ndarray:
        found = names.select("type", "id").join(
            self._entities, on=["type", "id"], how="left", maintain_order="left"
        )
        return found["code"].cast(pl.Int64).fill_null(-1).to_numpy()

    def codes(self, entities: pa.Array | pa.ChunkedArray) -> np.ndarray:
        """The number of each ENTITY, or -1."""
        return self._codes(pl.Series(entities).struct.unnest())

    def entity(self, code: int) -> Entity:
        return Entity(**self.entities[code].as_py())

    def links(self, *kinds: Kind) -> tuple[np.ndarray, np.ndarray]:
        """The rows and targets of the links in events of these kinds."""
        chosen = np.isin(self.kinds[self.link_rows], kinds)
        return self.link_rows[chosen], self.link_targets[chosen]

    def split(self, test_from: TestFrom = TEST_FROM) -> dict[str, Period]:
        """Cuts at quantiles of time, so that events with one timestamp stay together."""
        times = self.times[self.kinds != Kind.LABEL]
        test = int(np.searchsorted(self.times, start_of_test(times, test_from)))
        stop = int(np.searchsorted(self.times, times[-1], side="right"))
        if not 0 < test < stop:
            raise CannotEvaluate(
                f"a test period from {test_from} leaves no events {'to test on' if test else 'to train on'}: "
                "move its start, or check the time column"
            )
        share = np.mean(times < self.times[test]) if isinstance(test_from, datetime) else test_from
        validation = int(np.searchsorted(self.times, start_of_test(times, float(share) * TRAINING_SHARE)))
        return {"validation": Period(validation, test), "test": Period(test, stop)}

    def read(self, start: int, stop: int) -> pa.RecordBatch:
        """Keeps a block at hand, because a walk reads a few rows at a time."""
        if start < self._block_start or stop > self._block_start + len(self._block):
            self._block, self._block_start = self.events.slice(start, max(stop - start, BLOCK)), start
        return self._block.slice(start - self._block_start, stop - start)

    def blocks(self, start: int, stop: int) -> Iterator[pa.RecordBatch]:
        for offset in range(start, stop, BLOCK):
            yield self.read(offset, min(offset + BLOCK, stop))

    def questions(self, rows: np.ndarray) -> pa.RecordBatch:
        """These ascending rows without their attributes, which no forecast of them may see."""
        starts = np.flatnonzero(np.diff(rows // BLOCK, prepend=-1))
        pieces = [
            self.read(int(part[0]), int(part[-1]) + 1).take(part - part[0])
            for part in np.split(rows, starts[1:])
        ]
        batch = pa.concat_batches(pieces)
        field = EVENTS.field("attributes")
        return batch.set_column(
            EVENTS.get_field_index(field.name), field, pa.repeat(pa.scalar([], field.type), len(rows))
        )

    def walk(
        self, engine: "Engine", rows: np.ndarray, stage: str, progress: Report | None = None
    ) -> Iterator[tuple[int, int]]:
        """Yields each run of `rows` with one timestamp, when `engine` has seen just the events before it."""
        times = self.times[rows]
        firsts = run_starts(times)
        frontiers = np.searchsorted(self.times, times[firsts]).tolist()
        bounds = [*firsts.tolist(), len(rows)]
        replayed = 0
        for index, frontier in enumerate(frontiers):
            for block in self.blocks(replayed, frontier):
                engine.replay(block, alerts=False)
            replayed = frontier
            yield bounds[index], bounds[index + 1]
            if progress and (index % 64 == 0 or frontier == frontiers[-1]):
                progress(stage, bounds[index + 1], len(rows))


def start_of_test(times: np.ndarray, test_from: TestFrom) -> int:
    """The first microsecond of the test period."""
    if isinstance(test_from, datetime):
        return to_microseconds(test_from.replace(tzinfo=test_from.tzinfo or UTC))
    if not 0 < test_from < 1:
        raise CannotEvaluate(f"the test period must start at a share between 0 and 1, not at {test_from}")
    return int(np.quantile(times, test_from, method="lower")) + 1


def run_starts(*columns: np.ndarray) -> np.ndarray:
    """The positions where any of the columns changes its value, and position 0."""
    changed = np.zeros(len(columns[0]), dtype=bool)
    changed[:1] = True
    for column in columns:
        changed[1:] |= column[1:] != column[:-1]
    return np.flatnonzero(changed)


def _columns(batch: pa.RecordBatch, offset: int) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    def unnested(column: str, *fields: str) -> pl.DataFrame:
        items = pc.list_flatten(batch[column])
        rows = pc.list_parent_indices(batch[column]).to_numpy() + offset
        return pl.DataFrame(
            {"row": rows, **{name: pl.Series(pc.struct_field(items, name)) for name in fields}}
        )

    rows = pl.DataFrame(batch.select(["time", "kind", "relation", "start"]))
    return rows, unnested("participants", "type", "id"), unnested("attributes", "name", "number").drop_nulls()
