"""The Faust app, with its router agent and its shard agent.

Faust keeps the worker in its consumer group, deals out the partitions, and fetches them. Each agent hands
what was fetched to the feed of the thread that works on that partition: a `Router` or a `ShardJob`. Those
threads compute, produce and commit, in Kafka transactions of their own. Faust's tables, producer, offsets
and web server are not used.
"""

from collections.abc import AsyncIterable

from graphtide_workers.control.pipeline import Pipeline
from graphtide_workers.inbox.lanes import FIRST_SOURCE_LANE
from graphtide_workers.kafka.assignment import Sources, StickyAssignor
from graphtide_workers.kafka.faust_driver import BatchApp, never_create_topics
from graphtide_workers.kafka.feed import Delivery, Feeds


def build_app(pipeline: Pipeline, feeds: Feeds, url: str | None = None) -> BatchApp:
    inputs = pipeline.settings.topics.inputs
    sources = [source.topic for source in pipeline.settings.sources]
    assignor = StickyAssignor(inputs, pipeline.inbox, lambda: source_partitions(pipeline), url)
    if sources:
        never_create_topics()
    app = BatchApp(pipeline.named("workers"), pipeline.settings.kafka, feeds, assignor)

    @app.agent(app.batches(*inputs, *sources), name="router")
    async def router(deliveries: AsyncIterable[Delivery]) -> None:
        """Events, labels and queries, which router/router.py puts in order and deals out to the inbox."""
        async for delivery in deliveries:
            _hand_over(delivery, feeds)

    @app.agent(app.batches(pipeline.inbox), name="shard")
    async def shard(deliveries: AsyncIterable[Delivery]) -> None:
        """A shard's inbox, which shard/shard.py turns into predictions and answers."""
        async for delivery in deliveries:
            _hand_over(delivery, feeds)

    return app


def source_partitions(pipeline: Pipeline) -> Sources:
    return [
        (*partition, router)
        for router in range(pipeline.routers)
        for lane, partition in pipeline.progress.lanes(router).items()
        if lane >= FIRST_SOURCE_LANE
    ]


def _hand_over(delivery: Delivery, feeds: Feeds) -> None:
    """It never waits: a full feed stops its own partition's fetches, and no other's."""
    if feed := feeds.get((delivery.topic, delivery.partition)):
        feed.deliver(delivery)
