"""What Kafka has dropped that the snapshots do not make up for."""

from graphtide_workers.control.pipeline import Pipeline
from graphtide_workers.control.progress import applied_rows
from graphtide_workers.inbox.messages import QUERY_LANE
from graphtide_workers.kafka.offsets import with_note


class Gaps:
    """The snapshots are read before the offsets, which lead them, so that running workers make no gap."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.losses: list[str] = []
        self.expired_inboxes: list[int] = []  # the shards whose log begins after their snapshot ends
        self._pipeline = pipeline
        shards = range(pipeline.deployment.shards)
        self._saved = [pipeline.snapshots(f"shard-{shard}").latest_notes() or {} for shard in shards]
        self._forgotten: list[int] = []  # the shards whose committed offset is gone
        sent = [self._check_router(router) for router in range(pipeline.routers)]
        for shard in shards:
            self._check_shard(shard, [counts[shard] for counts in sent])

    def restore_offsets(self) -> None:
        """Lets the shards whose committed offset is gone go on from their snapshots."""
        pipeline = self._pipeline
        for shard in self._forgotten:
            notes = self._saved[shard]
            transactions = pipeline.fence(f"shard-{shard}")
            transactions.begin()
            offset = with_note(pipeline.inbox, shard, notes["offset"], notes)
            transactions.commit([offset], pipeline.offsets.group_metadata)

    def _check_router(self, router: int) -> list[int]:
        """Returns how many rows it has sent to each shard."""
        pipeline = self._pipeline
        committed = pipeline.progress.router_offsets(router, settled=True)
        sent = committed[0].note["sent"] if committed[0] else [0] * len(self._saved)
        if any(applied_rows(notes, router) > count for notes, count in zip(self._saved, sent, strict=True)):
            self.losses.append(f"the committed offsets of router {router}")
        for lane, (topic, partition) in pipeline.progress.lanes(router).items():
            if lane != QUERY_LANE and (each := committed[lane]):
                first, _ = pipeline.offsets.bounds(topic, partition)
                if (lost := first - each.offset) > 0:
                    self.losses.append(f"{lost:,} unread records of {topic} partition {partition}")
        return sent

    def _check_shard(self, shard: int, sent: list[int]) -> None:
        pipeline = self._pipeline
        notes = self._saved[shard]
        (committed,) = pipeline.offsets.read([(pipeline.inbox, shard)])
        if notes.get("offset") and not committed:
            self._forgotten.append(shard)
            self.losses.append(f"the committed offset of shard {shard}")
        first, _ = pipeline.offsets.bounds(pipeline.inbox, shard)
        if first > notes.get("offset", 0):
            self.expired_inboxes.append(shard)
            if any(applied_rows(notes, router) < count for router, count in enumerate(sent)):
                self.losses.append(f"records of {pipeline.inbox} that the snapshot of shard {shard} lacks")
