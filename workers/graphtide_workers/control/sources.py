"""Gives each partition of the sources a lane in a router, which it then keeps through every generation."""

from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from typing import TYPE_CHECKING

from graphtide.config.ontology import Ontology
from graphtide.config.settings import Settings
from graphtide.config.source_topics import SourceSettings
from graphtide.store.deployments import Deployment, SourceLane
from graphtide_schemas.errors import GraphtideError
from graphtide_workers.inbox.lanes import FIRST_SOURCE_LANE, LANES
from graphtide_workers.kafka.offsets import Offsets
from graphtide_workers.kafka.topics import MAX_ROUTERS, SourceTopic

if TYPE_CHECKING:
    from graphtide.sources.reader import SourceReader


def source_reader(source: SourceSettings, ontology: Ontology) -> "SourceReader":
    from graphtide.sources.reader import SourceReader  # it loads polars, which a worker needs only for this

    return SourceReader(source, ontology)


def with_sources(deployment: Deployment, topics: Sequence[SourceTopic], routers: int) -> Deployment:
    """New partitions go to the routers that have fewest. A topic that was made again gets new lanes."""
    lanes = list(deployment.sources)
    known = {(each.topic_id, each.partition) for each in lanes}
    counts = Counter({each.router: each.lane + 1 - FIRST_SOURCE_LANE for each in lanes})
    for topic in topics:
        for partition in range(topic.partitions):
            if (topic.topic_id, partition) not in known:
                router = min(range(routers), key=counts.__getitem__)
                lanes.append(
                    SourceLane(
                        topic=topic.name,
                        topic_id=topic.topic_id,
                        partition=partition,
                        router=router,
                        lane=FIRST_SOURCE_LANE + counts[router],
                    )
                )
                counts[router] += 1
    if len(lanes) == len(deployment.sources):
        return deployment
    _check_room(len(lanes), max(counts.values()), routers)
    return deployment.model_copy(update={"sources": lanes})


def noted_lanes(
    settings: Settings, group: str, known: list[SourceLane], topics: Sequence[SourceTopic]
) -> list[SourceLane]:
    """`known`, and the lanes that a lost database added later. Each one's committed offset names it."""
    partitions = [(topic.name, each) for topic in topics for each in range(topic.partitions)]
    if not partitions:
        return known
    with closing(Offsets(settings.kafka, group)) as offsets:
        noted = [SourceLane(**each.note) for each in offsets.read(partitions) if each]
    return known + sorted((each for each in noted if each not in known), key=lambda each: each.lane)


def _check_room(partitions: int, in_one_router: int, routers: int) -> None:
    """A shard notes an offset for every lane of every router, and brokers take 4 KB."""
    most = FIRST_SOURCE_LANE * (MAX_ROUTERS - routers)
    if partitions > most:
        raise GraphtideError(
            f"The sources have {partitions} partitions. With {routers} router(s), {most} are the most."
        )
    if in_one_router > LANES - FIRST_SOURCE_LANE:
        raise GraphtideError(
            f"The sources have {partitions} partitions, and one router reads at most "
            f"{LANES - FIRST_SOURCE_LANE}. Give each of graphtide's four input topics more partitions."
        )
