"""A file of verdicts, and the places among a file's events at which they count."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from graphtide.config.ontology import Columns
from graphtide.files import values
from graphtide.files.formats import Source, open_table
from graphtide.files.table import FileError, Table
from graphtide.files.times import read_times
from graphtide_schemas.codec import to_batch
from graphtide_schemas.columns import EVENTS, EventSource
from graphtide_schemas.kinds import Entity, Kind
from graphtide_schemas.records import Label
from graphtide_schemas.validation import EARLIEST_TIME
from graphtide_schemas.verdicts import ATTACK, BENIGN, EVENT_TYPE, VERDICT_TARGET

_WITHDRAW = "withdraw"
_BLOCK = 16_384


class VerdictFile(NamedTuple):
    name: str
    frame: pl.DataFrame  # `event_id`; `verdict`, null to withdraw; `time`, EARLIEST_TIME if none is given


def read_verdicts(source: Source, columns: Columns | None = None) -> VerdictFile:
    """Columns `event_id`, `verdict` and optionally `time`, which is written as in the events' `columns`."""
    columns = columns or Columns()
    table = open_table(source, Columns(encoding=columns.encoding), ("event_id", "verdict"))
    ids = values.ids(table, id_column := table.require("event_id"))
    table.refuse(id_column, ids.is_null() | ids.dtype.is_nested(), "is not an event's id.")
    column = table.require("verdict")
    verdicts = values.attribute(table, column, "text", None).str.to_lowercase().replace(_WITHDRAW, None)
    is_unknown = ~verdicts.is_in([ATTACK, BENIGN]).fill_null(True)
    table.refuse(column, is_unknown, f"is not {ATTACK}, {BENIGN} or {_WITHDRAW}.")
    frame = pl.DataFrame({"event_id": ids, "verdict": verdicts, "time": _times(table, columns)})
    return VerdictFile(table.name, frame)


def _times(table: Table, columns: Columns) -> np.ndarray:
    times = np.full(len(table.frame), EARLIEST_TIME)
    column = table.find(["time"])
    if column and len(given := table.frame[column].is_not_null().arg_true().to_numpy()):
        times[given] = read_times(table.take(given), column, columns)
    return times


@dataclass(frozen=True)
class PlacedVerdicts:
    """Each counts from its time, or else from just after its event, and never before that."""

    labels: pa.RecordBatch  # in the order in which they count
    after: np.ndarray  # the row of the events that each follows
    judged: np.ndarray  # the row that each is about
    notes: tuple[str, ...] = ()  # what was left out

    @classmethod
    def among(cls, events: EventSource, times: np.ndarray, verdicts: VerdictFile) -> "PlacedVerdicts":
        """`times` are those of the events' rows."""
        found = verdicts.frame.join(_rows_of(events, verdicts), on="event_id", maintain_order="left")
        if found.is_empty():
            raise FileError(
                f"No event has an id that {verdicts.name} names, such as {verdicts.frame[0, 0]!r:.80}. "
                "Use the ids that `graphtide score` prints, or name your own column of them with --event-id."
            )
        judged = found["row"].to_numpy()
        after = np.maximum(np.searchsorted(times, found["time"].to_numpy(), side="right") - 1, judged)
        order = np.lexsort((found["time"].to_numpy(), after))
        labels = to_batch(
            Label(Entity(EVENT_TYPE, event_id), VERDICT_TARGET, verdict, time=0)
            for event_id, verdict in found.select("event_id", "verdict")[order].rows()
        )
        unmatched = len(verdicts.frame) - len(found)
        note = f"Left out of {verdicts.name}, as they name no event: {unmatched:,} of its verdicts."
        return cls(labels, after[order], judged[order], (note,) if unmatched else ())

    def added_to(self, batch: pa.RecordBatch, offset: int) -> pa.RecordBatch:
        """The events' rows from `offset` on, with the verdicts that follow any of them."""
        first, end = np.searchsorted(self.after, [offset, offset + len(batch)]).tolist()
        if first == end:
            return batch
        order = np.argsort(np.append(offset + np.arange(len(batch)), self.after[first:end]), kind="stable")
        return pa.concat_batches([batch, self.labels.slice(first, end - first)]).take(order)


NO_VERDICTS = PlacedVerdicts(pa.RecordBatch.from_pylist([], EVENTS), *np.zeros((2, 0), np.int64))


def _rows_of(events: EventSource, verdicts: VerdictFile) -> pl.DataFrame:
    """The first `row` with each `event_id` that the verdicts name."""
    wanted = verdicts.frame["event_id"].implode()
    blocks = (
        pl.DataFrame(events.slice(offset, _BLOCK).select(["event_id", "kind"]))
        .with_row_index("row", offset)
        .filter(pl.col("event_id").is_in(wanted), pl.col("kind") != int(Kind.LABEL))
        for offset in range(0, len(events), _BLOCK)
    )
    return pl.concat(blocks).group_by("event_id").agg(pl.col("row").min().cast(pl.Int64))
