"""The router of one partition number: blocks, dead letters and input offsets go in one transaction."""

import time
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from graphtide.client.connection import LARGE_RECORD_BYTES
from graphtide.client.registry import framing_for
from graphtide_schemas.codec import encode
from graphtide_schemas.records import DeadLetter
from graphtide_workers.control.pipeline import Pipeline
from graphtide_workers.inbox.dealing import already_predicted, deal
from graphtide_workers.inbox.messages import EARLIEST, NO_ROWS, QUERY_LANE, ROWS, Block, pack
from graphtide_workers.kafka.offsets import Committed, with_note
from graphtide_workers.router.backpressure import Lead
from graphtide_workers.router.lane import BLOCK_ROWS, Lane
from graphtide_workers.router.order import Order
from graphtide_workers.runtime.status import RouterStatus
from graphtide_workers.runtime.task import IDLE_SECONDS, OpenFeed

_BLOCK_BYTES = 8 << 20
_HELD_BACK_SECONDS = 0.01
_KEEP_ALIVE_SECONDS = 3600  # brokers forget an offset that is not committed again


class Router:
    def __init__(self, pipeline: Pipeline, number: int, status: RouterStatus, open_feed: OpenFeed) -> None:
        self._pipeline = pipeline
        self._number = number
        self._status = status
        self._framing = framing_for(pipeline.settings)
        self._transactions = pipeline.take_over(f"router-{number}")

        topics = pipeline.settings.topics.inputs
        committed = pipeline.offsets.read((topic, number) for topic in topics)
        self._refused_before = np.max([[0] * len(topics), *self._routed_earlier()], axis=0)
        self._lanes = [
            Lane(lane, topic, open_feed(topic, self._start(lane, topic, committed[lane])), self._framing)
            for lane, topic in enumerate(topics)
        ]
        note = committed[0].note if committed[0] else {}
        sent = note.get("sent", [0] * pipeline.deployment.shards)
        self._lead = Lead(number, pipeline.progress, pipeline.rows_ahead, sent, note.get("due", EARLIEST))
        self._order = Order(note.get("streams", []))
        self._reached: int = note.get("reached", EARLIEST)
        # Until it knows better it has a backlog, so that after a stop no other router's rows run ahead.
        self._commit(NO_ROWS, [], self._reached)
        status.state = "running"

    def step(self) -> float:
        """Route what can be routed. Returns how long to wait if nothing more is fetched."""
        self._fill()
        room = min(self._lead.room(), BLOCK_ROWS)
        rows, letters = self._next_rows(room) if room else (NO_ROWS, [])
        watermark = self._next_watermark(held_back=not room)
        offsets = [lane.offset for lane in self._lanes]
        is_news = watermark != self._watermark or offsets != self._offsets
        if is_news or time.monotonic() > self._committed_at + _KEEP_ALIVE_SECONDS:
            self._commit(rows, letters, watermark)
        self._status.lag = sum(lane.lag for lane in self._lanes)
        if is_news or room:
            return 0 if is_news else IDLE_SECONDS
        # Held back: ask less often as the wait grows. Half the lead is still there for the shards to do.
        return min(max((time.monotonic() - self._committed_at) / 2, _HELD_BACK_SECONDS), IDLE_SECONDS)

    def close(self, cleanly: bool) -> None:
        """All that it keeps is in its last commit."""

    def _start(self, lane: int, topic: str, committed: Committed | None) -> int:
        if committed:
            return committed.offset
        first, _ = self._pipeline.offsets.bounds(topic, self._number)
        # A rebuild reads the events again, but asks no question twice.
        return max(first, int(self._refused_before[lane])) if lane == QUERY_LANE else first

    def _routed_earlier(self) -> list[list[int]]:
        generations = self._pipeline.deployment.earlier
        return [each.routed[self._number] for each in generations if self._number in each.routed]

    def _fill(self) -> None:
        reached = EARLIEST
        for lane in self._lanes:
            lane.fill(reached)
            if len(lane.rows):
                reached = max(reached, lane.rows["time"][-1].as_py())

    def _next_rows(self, limit: int) -> tuple[pa.RecordBatch, list[DeadLetter]]:
        is_empty = not any(len(lane.rows) for lane in self._lanes)
        rows = NO_ROWS if is_empty else self._order.next_rows(self._lanes, limit)
        lanes = rows["lane"].to_numpy()
        letters = [
            letter
            for lane, count in zip(self._lanes, np.bincount(lanes, minlength=len(self._lanes)), strict=True)
            for letter in lane.advance(count)
            if letter.offset >= self._refused_before[lane.number]
        ]
        if not len(rows):
            return NO_ROWS, letters
        if len(due := rows["due"].to_numpy()[lanes != QUERY_LANE]):
            self._reached = int(due[-1])
        deployment = self._pipeline.deployment
        silent = already_predicted(rows, self._number, deployment.earlier)
        rows = rows.append_column("silent", pa.array(silent)).select(ROWS.names)
        return deployment.ontology.anchor_first(rows), letters

    def _next_watermark(self, held_back: bool) -> int | None:
        if not any(
            lane.has_backlog or lane.is_full or (held_back and len(lane.rows)) for lane in self._lanes
        ):
            return None
        # Were it lower than the rows that it waits on, two routers could hold each other back for ever.
        return max(self._reached, self._lead.latest_due) if held_back else self._reached

    def _commit(self, rows: pa.RecordBatch, letters: list[DeadLetter], watermark: int | None) -> None:
        pipeline, transactions = self._pipeline, self._transactions
        dealt = deal(rows, pipeline.deployment.shards)
        self._lead.add(list(map(len, dealt)), rows["due"].to_numpy())
        tell_all = not len(rows) or watermark != self._watermark
        messages = [
            (shard, pack(Block(self._number, pipeline.routers, watermark, piece)))
            for shard, share in enumerate(dealt)
            if len(share) or tell_all
            for piece in _pieces(share)
        ]
        refusals = [encode(letter.cut_to(LARGE_RECORD_BYTES // 2), self._framing) for letter in letters]

        transactions.begin()
        for shard, message in messages:
            transactions.send_to(pipeline.inbox, shard, message)
        transactions.send_keyed(pipeline.settings.topics.dead_letters, [None] * len(refusals), refusals)
        transactions.commit(self._offsets_to_commit(), pipeline.offsets.group_metadata)

        self._watermark: int | None = watermark
        self._offsets: list[int] = [lane.offset for lane in self._lanes]
        self._committed_at: float = time.monotonic()
        self._status.routed += len(rows)
        self._status.dead_letters += len(letters)

    def _offsets_to_commit(self) -> list:
        note = {
            "sent": self._lead.sent.tolist(),
            "due": self._lead.latest_due,
            "reached": self._reached,
            "streams": self._order.noted(),
        }
        return [
            with_note(lane.topic, self._number, lane.offset, None if lane.number else note)
            for lane in self._lanes
        ]


def _pieces(rows: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    if len(rows) > 1 and rows.get_total_buffer_size() > _BLOCK_BYTES and rows.nbytes > _BLOCK_BYTES:
        yield from _pieces(rows.slice(0, len(rows) // 2))
        yield from _pieces(rows.slice(len(rows) // 2))
    else:
        yield rows
