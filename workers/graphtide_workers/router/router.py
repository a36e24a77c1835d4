"""The router of one partition number: blocks, dead letters and input offsets go in one transaction."""

import logging
import time
from typing import Any

import numpy as np
import pyarrow as pa

from graphtide.client.registry import framing_for
from graphtide.store.snapshots import Fenced
from graphtide_schemas.records import DeadLetter
from graphtide_workers.control.pipeline import Pipeline
from graphtide_workers.inbox.dealing import already_predicted, deal
from graphtide_workers.inbox.lanes import FIRST_SOURCE_LANE, LANES, for_every_lane, furthest
from graphtide_workers.inbox.messages import EARLIEST, NO_ROWS, QUERY_LANE, ROWS, Block, joined
from graphtide_workers.inbox.pieces import pack_to_fit
from graphtide_workers.inbox.refusing import dead_letter
from graphtide_workers.kafka.feed import LogExpired
from graphtide_workers.kafka.fitting import fit_letter
from graphtide_workers.kafka.offsets import Committed, with_note
from graphtide_workers.router.backpressure import Backpressure
from graphtide_workers.router.lane import BLOCK_ROWS, Lane
from graphtide_workers.router.order import Order
from graphtide_workers.router.query_share import QueryShare
from graphtide_workers.router.source import Source
from graphtide_workers.runtime.isolation import isolate
from graphtide_workers.runtime.status import RouterStatus
from graphtide_workers.runtime.task import IDLE_SECONDS, OpenFeed

_HELD_BACK_SECONDS = 0.01
_KEEP_ALIVE_SECONDS = 3600  # brokers forget an offset that is not committed again
_ERASED = "it names an erased entity, and is from before the erasure"

log = logging.getLogger(__name__)


class Router:
    def __init__(self, pipeline: Pipeline, number: int, status: RouterStatus, open_feed: OpenFeed) -> None:
        self._pipeline = pipeline
        self._number = number
        self._status = status
        self._open_feed = open_feed
        self._framing = framing_for(pipeline.settings)
        self._transactions = pipeline.take_over(f"router-{number}")

        self._placed = pipeline.progress.deployment.source_lanes(number)
        self._partitions = pipeline.progress.lanes(number)
        committed = pipeline.progress.router_offsets(number, settled=True)
        self._check_lanes()
        self._refused_before = for_every_lane(furthest(self._routed_earlier()))
        self._lanes = [
            Lane(lane, each.topic, open_feed(*each, self._start(lane, committed[lane])), self._framing)
            for lane, each in self._partitions.items()
        ]
        self._sources = [
            Source(pipeline.settings, source, pipeline.deployment.ontology, lanes)
            for source in pipeline.settings.sources
            if (lanes := [lane for lane in self._lanes if lane.topic == source.topic])
        ]
        first: dict[str, Any] = {"sent": [0] * pipeline.deployment.shards}
        note = committed[0].note if committed[0] else first
        self._backpressure = Backpressure(number, pipeline.progress, pipeline.rows_ahead, note)
        self._queries = QueryShare(number, pipeline.progress)
        self._order = Order(note.get("streams", []))
        self._reached: int = note.get("reached", EARLIEST)
        # Until it knows better it has a backlog, so that after a stop no other router's rows run ahead.
        self._commit(NO_ROWS, [NO_ROWS] * pipeline.deployment.shards, [], self._reached)
        status.state = "running"

    def step(self) -> float:
        """Route what can be routed. Returns how long to wait if nothing more is fetched."""
        self._check_lanes()
        self._fill()
        room = min(self._backpressure.room(), BLOCK_ROWS)
        query_lane = self._lanes[QUERY_LANE]
        allowance = self._queries.allowance() if room and len(query_lane.rows) else 0
        rows, letters = self._next_rows(room, allowance) if room else (NO_ROWS, [])
        routed = len(rows)
        rows, erased = self._without_erased(rows)
        rows, shares, poisoned = self._deal(rows)
        self._backpressure.add(list(map(len, shares)), rows)
        queries = int(np.count_nonzero(rows["lane"].to_numpy() == QUERY_LANE))
        self._queries.add(queries, self._backpressure.sent, more_wait=len(query_lane.rows) > 0)
        awaits_share = len(query_lane.rows) > 0 and queries == allowance
        watermark = self._next_watermark(room, routed, awaits_share)
        offsets = [lane.offset for lane in self._lanes]
        is_news = watermark != self._watermark or offsets != self._offsets
        if is_news or time.monotonic() > self._committed_at + _KEEP_ALIVE_SECONDS:
            self._commit(rows, shares, letters + erased + poisoned, watermark)
        self._status.lag = sum(lane.lag for lane in self._lanes)
        if is_news or (room and not awaits_share):
            return 0 if is_news else IDLE_SECONDS
        # Held back: ask less often as the wait grows. Half the lead is still there for the shards to do.
        return min(max((time.monotonic() - self._committed_at) / 2, _HELD_BACK_SECONDS), IDLE_SECONDS)

    def close(self, cleanly: bool) -> None:
        """All that it keeps is in its last commit."""
        self._transactions.close()

    def _check_lanes(self) -> None:
        if self._pipeline.progress.deployment.source_lanes(self._number) != self._placed:
            raise Fenced("it has been given other partitions of the sources")

    def _start(self, lane: int, committed: Committed | None) -> int:
        if committed:
            return committed.offset
        first, _ = self._pipeline.offsets.bounds(*self._partitions[lane])
        # A rebuild reads the events again, but asks no question twice.
        return max(first, int(self._refused_before[lane])) if lane == QUERY_LANE else first

    def _routed_earlier(self) -> list[list[int]]:
        generations = self._pipeline.deployment.earlier
        return [each.routed[self._number] for each in generations if self._number in each.routed]

    def _fill(self) -> None:
        reached = EARLIEST
        numbers = self._pipeline.deployment.ontology.declared_numbers()
        for source in self._sources:
            source.fill(self._pipeline.deployment.ontology)
        for lane in self._lanes[FIRST_SOURCE_LANE:]:
            reached = max(reached, int(lane.queue.due[-1])) if len(lane.rows) else reached
        for lane in self._lanes[:FIRST_SOURCE_LANE]:
            lane.declared_numbers = numbers
            try:
                lane.fill(reached)
            except LogExpired:
                first, _ = self._pipeline.offsets.bounds(lane.topic, self._number)
                # No state depends on a query, so only lost events are a reason to stop.
                if lane.number != QUERY_LANE or first <= lane.feed.fetch_from:
                    raise
                lane.resume(self._number, self._open_feed(lane.topic, self._number, first))
            if len(lane.rows):
                reached = max(reached, int(lane.queue.due[-1]))

    def _next_rows(self, limit: int, queries: int) -> tuple[pa.RecordBatch, list[DeadLetter]]:
        is_empty = not any(lane.settled for lane in self._lanes)
        rows = NO_ROWS if is_empty else self._order.next_rows(self._lanes, limit, queries)
        lanes = rows["lane"].to_numpy()
        counts = np.bincount(lanes, minlength=LANES)
        letters = [
            letter
            for lane in self._lanes
            for letter in lane.advance(counts[lane.number])
            if letter.offset >= self._refused_before[lane.number]
        ]
        if not len(rows):
            return NO_ROWS, letters
        if len(due := rows["due"].to_numpy()[lanes != QUERY_LANE]):
            self._reached = int(due.max())
        return rows, letters

    def _without_erased(self, rows: pa.RecordBatch) -> tuple[pa.RecordBatch, list[DeadLetter]]:
        """After they are in order, or the next row of their stream would wait for them."""
        blocked = self._pipeline.blocklist.blocks(rows, self._number)
        if not blocked.any():
            return rows, []
        places = zip(
            rows["lane"].filter(blocked).to_pylist(), rows["offset"].filter(blocked).to_pylist(), strict=True
        )
        return rows.filter(~blocked), [
            DeadLetter(*self._partitions[lane], offset, _ERASED)
            for lane, offset in places
            if offset >= self._refused_before[lane]
        ]

    def _deal(self, rows: pa.RecordBatch) -> tuple[pa.RecordBatch, list[pa.RecordBatch], list[DeadLetter]]:
        """The rows as the inbox has them, each shard's share of those, and the rows that made this fail."""
        deployment = self._pipeline.deployment
        kept: list[pa.RecordBatch] = []
        dealt: list[list[pa.RecordBatch]] = []

        def deal_some(start: int, end: int) -> None:
            some = rows.slice(start, end - start)
            silent = already_predicted(some, self._number, deployment.earlier)
            silent |= some["history"].fill_null(False).to_numpy(zero_copy_only=False)
            some = some.append_column("silent", pa.array(silent)).select(ROWS.names)
            some = deployment.ontology.arranged(some)
            dealt.append(deal(some, deployment.shards))
            kept.append(some)

        letters = []
        for row, failure in (isolate(deal_some, 0, len(rows)) if len(rows) else {}).items():
            partition = self._partitions[rows["lane"][row].as_py()]
            letters.append(dead_letter(rows.slice(row, 1), partition, str(failure)))
            log.error("The record at %s is refused.", letters[-1].place, exc_info=failure)
        return (
            joined(kept),
            [joined([each[shard] for each in dealt]) for shard in range(deployment.shards)],
            letters,
        )

    def _next_watermark(self, room: int, routed: int, awaits_share: bool) -> int | None:
        """None unless more is ready to come: rows that only wait for a predecessor hold no one back."""
        lanes, queries = self._lanes, self._lanes[QUERY_LANE]
        if len(queries.rows) and not self._order.keeps_place(queries):
            lanes = [lane for lane in lanes if lane is not queries]  # other routers' events overtake them too
            awaits_share = False
        held_back = not room or awaits_share
        was_cut_short = held_back or routed == room
        ready = lanes if was_cut_short else self._lanes[FIRST_SOURCE_LANE:]  # these have no predecessors
        if not (
            any(lane.has_backlog or lane.is_full for lane in lanes) or any(len(lane.rows) for lane in ready)
        ):
            return None
        # Were it lower than the rows that it waits on, two routers could hold each other back for ever.
        return max(self._reached, self._backpressure.latest_due) if held_back else self._reached

    def _commit(
        self,
        rows: pa.RecordBatch,
        shares: list[pa.RecordBatch],
        letters: list[DeadLetter],
        watermark: int | None,
    ) -> None:
        pipeline, transactions = self._pipeline, self._transactions
        dead_letters = pipeline.settings.topics.dead_letters
        tell_all = not len(rows) or watermark != self._watermark
        messages = [
            (shard, value)
            for shard, share in enumerate(shares)
            if len(share) or tell_all
            for value in pack_to_fit(
                Block(self._number, pipeline.routers, watermark, share),
                f"router {self._number}",
                transactions.limits[pipeline.inbox],
            )
        ]
        refusals = [
            fit_letter(letter, self._framing, transactions.limits[dead_letters]) for letter in letters
        ]

        transactions.begin()
        for shard, message in messages:
            transactions.send_to(pipeline.inbox, shard, message)
        transactions.send_keyed(dead_letters, [None] * len(refusals), refusals)
        transactions.commit(self._offsets_to_commit(), pipeline.offsets.group_metadata)

        self._watermark: int | None = watermark
        self._offsets: list[int] = [lane.offset for lane in self._lanes]
        self._committed_at: float = time.monotonic()
        self._status.routed += len(rows)
        self._status.dead_letters += len(letters)

    def _offsets_to_commit(self) -> list:
        note = {**self._backpressure.note(), "reached": self._reached, "streams": self._order.noted()}
        notes = {0: note} | {each.lane: each.model_dump() for each in self._placed}
        return [
            with_note(*self._partitions[lane.number], lane.offset, notes.get(lane.number))
            for lane in self._lanes
        ]
