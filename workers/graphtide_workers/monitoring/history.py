"""An entity's events, from the inbox of the shard that owns it, where all of them are for a week.

There is no index, so it reads outwards from one place, for a bounded time, and says if that ran out.
"""

import time
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphtide.cases.alerts import event_keys
from graphtide.state.ownership import owners
from graphtide_schemas.kinds import Entity, Kind
from graphtide_schemas.times import to_datetime, to_microseconds
from graphtide_workers.control.pipeline import Pipeline
from graphtide_workers.inbox.messages import LATEST, Block, Piece, events_of, starts_a_block, unpack
from graphtide_workers.kafka.log_reader import LogReader, Record, Span

EVENTS_SHOWN = 15  # on each side of the moment
SEARCH_SECONDS = 2.0  # in each direction
_ITEMS_SHOWN = 32  # of an event's participants, and of its attributes
_TEXT_CHARACTERS = 200
_FIRST_STRIDE = 8
_LONGEST_STRIDE = 2048


class Moment(NamedTuple):
    time: datetime  # in the stream
    logged: int  # when Kafka had that part of the stream, in milliseconds since 1970


class History(NamedTuple):
    events: list[dict[str, Any]]  # in the order of their times
    is_partial: bool  # the time for searching ran out


class _OutOfTime(Exception):
    pass


def events_around(pipeline: Pipeline, entity: Entity, moment: Moment | None) -> History:
    """Without a moment, its latest."""
    shard = int(owners(pa.array([entity.type]), pa.array([entity.id]), pipeline.deployment.shards)[0])
    first, end = pipeline.offsets.bounds(pipeline.inbox, shard)
    log = Span(pipeline.inbox, shard, first, end)
    logged = pipeline.offsets.at_time(log.topic, shard, moment.logged) if moment else None
    middle = end if logged is None else min(logged, end)
    with closing(
        LogReader(pipeline.settings.kafka, pipeline.named("offsets"), log._replace(start=end))
    ) as reader:
        search = _Search(pipeline, reader, log, entity, to_microseconds(moment.time) if moment else LATEST)
        is_whole = search.go(_strides(middle, first), search.before)
        is_whole &= search.go(_strides(middle, end), search.after)
    found = sorted([*search.before.values(), *search.after.values()], key=lambda event: event["time"])
    return History(list(map(_shown, found)), not is_whole)


class _Search:
    def __init__(self, pipeline: Pipeline, reader: LogReader, log: Span, entity: Entity, time: int) -> None:
        # By time and id.
        self.before: dict[tuple[int, str], dict[str, Any]] = {}
        self.after: dict[tuple[int, str], dict[str, Any]] = {}
        self._blocklist = pipeline.blocklist
        self._reader = reader
        self._log = log
        self._entity = entity
        self._time = time

    def go(self, strides: Iterator[tuple[int, int]], side: dict) -> bool:
        """Until that side is full. False if the time ran out first."""
        deadline = time.monotonic() + SEARCH_SECONDS
        for start, end in strides:
            if len(side) >= EVENTS_SHOWN:
                break
            try:
                found = [self._naming(block) for block in self._blocks(start, end, deadline)]
            except _OutOfTime:
                return False  # without what it has of this stride, which could leave a gap
            if found:
                self._keep_nearest(pa.concat_batches(found))
        return True

    def _blocks(self, start: int, end: int, deadline: float) -> Iterator[Block]:
        """Those that begin between these offsets, and hold the id somewhere."""
        wanted = self._entity.id.encode()
        begun: dict[str, list[bytes]] = {}  # the pieces of large blocks, by sender
        for record in self._records(start, end, deadline, begun):
            value = record.value
            is_ours = record.offset < end
            if not starts_a_block(value):
                piece = unpack(value)
                if not isinstance(piece, Piece):
                    continue
                if piece.sender not in begun and not (is_ours and starts_a_block(piece.content)):
                    continue
                begun.setdefault(piece.sender, []).append(piece.content)
                value = b"".join(begun.pop(piece.sender)) if piece.is_last else b""
            elif not is_ours:
                continue
            if wanted in value and isinstance(block := unpack(value), Block):
                yield block

    def _records(self, start: int, end: int, deadline: float, begun: dict) -> Iterator[Record]:
        """Past the end too, for as long as a block is unfinished."""
        while start < end:
            self._reader.move_to(self._log._replace(start=start, end=end))
            while fetch := self._reader.take():
                if time.monotonic() > deadline:
                    raise _OutOfTime
                yield from fetch.records
                start = fetch.end
            end = min(start + _FIRST_STRIDE, self._log.end) if begun else start

    def _naming(self, block: Block) -> pa.RecordBatch:
        participants = block.rows["participants"]
        members = participants.flatten()
        is_it = pc.and_(
            pc.equal(members.field("id"), self._entity.id), pc.equal(members.field("type"), self._entity.type)
        )
        rows = block.rows.take(participants.value_parent_indices().filter(is_it).unique())
        return events_of(rows.filter(~self._blocklist.blocks(rows, block.router)))

    def _keep_nearest(self, events: pa.RecordBatch) -> None:
        keys = event_keys(events)
        events = events.take(pc.index_in(keys.unique(), keys)).sort_by("time")  # without the resends
        split = int(np.searchsorted(events["time"].to_numpy(), self._time))
        for event in events[max(0, split - EVENTS_SHOWN) : split + EVENTS_SHOWN].to_pylist():
            side = self.before if event["time"] < self._time else self.after
            side[event["time"], event["event_id"]] = event
        for key in sorted(self.before)[:-EVENTS_SHOWN]:
            del self.before[key]
        for key in sorted(self.after)[EVENTS_SHOWN:]:
            del self.after[key]


def _strides(start: int, stop: int) -> Iterator[tuple[int, int]]:
    """Ever longer spans of offsets, from one towards the other."""
    size = _FIRST_STRIDE
    while start != stop:
        reached = min(start + size, stop) if stop > start else max(start - size, stop)
        yield min(start, reached), max(start, reached)
        start = reached
        size = min(2 * size, _LONGEST_STRIDE)


def _shown(event: dict[str, Any]) -> dict[str, Any]:
    """With the field names of an alert."""
    return {
        "event_id": event["event_id"],
        "time": to_datetime(event["time"]),
        "kind": Kind(event["kind"]).name.lower(),
        "relation": event["relation"],
        "entities": event["participants"][:_ITEMS_SHOWN],
        "attributes": {each["name"]: _value(each) for each in event["attributes"][:_ITEMS_SHOWN]},
    }


def _value(attribute: dict[str, Any]) -> object:
    if attribute["text"] is not None:
        return attribute["text"][:_TEXT_CHARACTERS]
    if attribute["vector"] is not None:
        return attribute["vector"][:_ITEMS_SHOWN]
    return attribute["boolean"] if attribute["number"] is None else attribute["number"]
