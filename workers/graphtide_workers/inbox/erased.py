"""Which rows name an erased entity."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from graphtide.state.ownership import digests
from graphtide.store.deployments import SourceLane
from graphtide.store.erasures import Erasure
from graphtide.tables.arrow import joined
from graphtide_schemas.codec import decode_query
from graphtide_schemas.kinds import Entity
from graphtide_workers.inbox.lanes import LANES
from graphtide_workers.inbox.messages import EARLIEST, QUERY_LANE


class Blocklist:
    """The events to keep out: an erased entity's that were published, or are dated, before its erasure.

    Any other event that names it is about a new entity.
    """

    def __init__(
        self,
        erasures: Sequence[Erasure],
        topic_ids: Sequence[str],
        routers: int,
        sources: Sequence[SourceLane] = (),
    ) -> None:
        self.erasures = erasures
        # By router and lane: a topic's id and a partition.
        self._lanes = {
            (router, lane): (topic_ids[lane], router) for router, lane in np.ndindex(routers, QUERY_LANE)
        }
        self._lanes |= {(each.router, each.lane): (each.topic_id, each.partition) for each in sources}
        self._by_digest: dict[int, list[Erasure]] = {}
        for erasure in erasures:
            for digest in erasure.digests:
                self._by_digest.setdefault(digest, []).append(erasure)
        self._digests = np.array(list(self._by_digest), np.int64)
        self._latest_time = max((erasure.time for erasure in erasures), default=EARLIEST)
        self._latest_ends = np.zeros((routers, LANES), np.int64)
        for router, lane in self._lanes:
            ends = (self._end(erasure, router, lane) for erasure in erasures)
            self._latest_ends[router, lane] = max(ends, default=0)

    @property
    def latest(self) -> int:
        """The number of the latest erasure, or 0."""
        return self.erasures[-1].number if self.erasures else 0

    def blocks(self, rows: pa.RecordBatch, router: int) -> np.ndarray:
        blocked = np.zeros(len(rows), bool)
        if not self.erasures:
            return blocked
        lanes = rows["lane"].to_numpy()
        offsets = rows["offset"].to_numpy()
        times = rows["time"].to_numpy()
        # A live stream is past every erasure, so none of its names needs hashing.
        is_old = (times <= self._latest_time) | (offsets < self._latest_ends[router, lanes])
        old = np.flatnonzero(is_old & (lanes != QUERY_LANE))
        for place, digest, entity in _participants_hashed_to(self._digests, rows["participants"].take(old)):
            row = old[place]
            blocked[row] |= any(
                times[row] <= erasure.time or offsets[row] < self._end(erasure, router, lanes[row])
                for erasure in self._by_digest[digest]
                if erasure.names(entity)
            )
        return blocked

    def _end(self, erasure: Erasure, router: int, lane: int) -> int:
        topic_id, partition = self._lanes[router, lane]
        ends = erasure.ends.get(topic_id, [])
        return ends[partition] if partition < len(ends) else 0


def naming(erasure: Erasure, rows: pa.RecordBatch) -> np.ndarray:
    """The events and queries that name one of its entities."""
    found = np.zeros(len(rows), bool)
    for row, _, entity in _participants_hashed_to(np.array(list(erasure.digests)), rows["participants"]):
        found[row] |= erasure.names(entity)
    for row in np.flatnonzero(rows["lane"].to_numpy() == QUERY_LANE).tolist():
        found[row] = any(map(erasure.names, decode_query(rows["query"][row].as_py()).entities))
    return found


def _participants_hashed_to(wanted: np.ndarray, participants: pa.ListArray) -> list[tuple[int, int, Entity]]:
    """The row, the digest and the entity of each."""
    members = participants.flatten()
    types = members.field("type")
    ids = members.field("id")
    hashed = digests(joined(types, ids).to_numpy(zero_copy_only=False))
    rows = participants.value_parent_indices().to_numpy()
    return [
        (rows[member], hashed[member], Entity(types[member].as_py(), ids[member].as_py()))
        for member in np.flatnonzero(np.isin(hashed, wanted))
    ]
