"""How far the routers and shards have got, read from their committed offsets alone."""

import time
from typing import Any, NamedTuple

from graphtide.config.settings import Settings
from graphtide.store.deployments import Deployment
from graphtide_workers.inbox.lanes import FIRST_SOURCE_LANE, Partition
from graphtide_workers.kafka.offsets import Committed, Offsets

_FRESH_SECONDS = 0.01


class Lag(NamedTuple):
    routers: list[int]  # for each partition number, the input records that have not been routed
    shards: list[int]  # for each shard, the routed rows that it has not applied


class Progress:
    """A router notes the rows `sent` to each shard, and a shard those `applied` from each router."""

    def __init__(
        self, offsets: Offsets, settings: Settings, inbox: str, deployment: Deployment, routers: int
    ) -> None:
        self._offsets = offsets
        self.deployment = deployment  # whose sources may grow
        self._inputs = settings.topics.inputs
        self._sources = {source.topic for source in settings.sources}
        self._inboxes = [(inbox, shard) for shard in range(deployment.shards)]
        self._handovers = deployment.handovers
        self._routers = routers
        self._recent: tuple[float, list[dict[str, Any]]] = (0.0, [])

    def lanes(self, router: int) -> dict[int, Partition]:
        """What a router with these settings reads, by lane."""
        return {
            lane: each
            for lane, each in self.all_lanes(router).items()
            if lane < FIRST_SOURCE_LANE or each.topic in self._sources
        }

    def all_lanes(self, router: int) -> dict[int, Partition]:
        """With those of the sources that these settings lack."""
        lanes = {lane: Partition(topic, router) for lane, topic in enumerate(self._inputs)}
        sources = self.deployment.source_lanes(router)
        return lanes | {each.lane: Partition(each.topic, each.partition) for each in sources}

    def applied_from(self, router: int) -> list[int]:
        """By shard."""
        return [applied_rows(note, router) for note in self._recent_notes()]

    def query_seconds(self) -> float:
        """The time that the shards have spent on queries, in all."""
        return sum(note.get("query_seconds", 0.0) for note in self._recent_notes())

    def _recent_notes(self) -> list[dict[str, Any]]:
        """A worker's routers share one reading while it is fresh."""
        if time.monotonic() > self._recent[0] + _FRESH_SECONDS:
            notes = self.shard_notes(settled=False)
            self._recent = (time.monotonic(), notes)
        return self._recent[1]

    def shard_notes(self, *, settled: bool) -> list[dict[str, Any]]:
        return [each.note if each else {} for each in self._offsets.read(self._inboxes, settled=settled)]

    def router_offsets(self, router: int, *, settled: bool) -> list[Committed | None]:
        """By lane. The first has the router's note."""
        lanes = self.all_lanes(router)
        committed: list[Committed | None] = [None] * (max(lanes) + 1)
        for lane, each in zip(lanes, self._offsets.read(lanes.values(), settled=settled), strict=True):
            # The offset of a source says whose it is, as the topic may have been made again.
            if each and (
                lane < FIRST_SOURCE_LANE or (each.note["router"], each.note["lane"]) == (router, lane)
            ):
                committed[lane] = each
        if handover := self._handovers.get(router):
            for lane, offset in enumerate(handover.offsets):
                committed[lane] = committed[lane] or Committed(offset, handover.note)
        return committed

    def lag(self) -> Lag:
        """All zero only if everything that was published before the call has been applied."""
        inputs, sent = [], []
        for router in range(self._routers):
            bounds = {lane: self._offsets.bounds(*each) for lane, each in self.lanes(router).items()}
            committed = self.router_offsets(router, settled=False)
            reached = [each.offset if each else 0 for each in committed]
            inputs.append(
                sum(max(0, end - max(first, reached[lane])) for lane, (first, end) in bounds.items())
            )
            sent.append(committed[0].note["sent"] if committed[0] else [0] * len(self._inboxes))
        shards = [
            sum(max(0, counts[shard] - applied_rows(note, router)) for router, counts in enumerate(sent))
            for shard, note in enumerate(self.shard_notes(settled=False))
        ]
        return Lag(inputs, shards)


def applied_rows(note: dict[str, Any], router: int) -> int:
    applied = note.get("applied", [])
    return applied[router] if router < len(applied) else 0
