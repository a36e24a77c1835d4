"""Every hook into the private parts of Faust and aiokafka, whose versions are pinned for that reason.

Faust keeps the group's membership and fetches. Its agents get one `Delivery` for each partition and fetch,
not one event for each record. It commits nothing: positions come from feeds, and offsets go in transactions.
"""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Iterator
from functools import partial
from typing import Any, Self

import faust
from aiokafka import ConsumerRecord, TopicPartition, client
from aiokafka.consumer import fetcher as fetching
from aiokafka.errors import NoOffsetForPartitionError, OffsetOutOfRangeError
from aiokafka.protocol.metadata import MetadataRequest
from faust.transport.drivers import aiokafka as driver
from faust.types import TP

from graphtide.config.settings import KafkaSettings
from graphtide_workers.kafka.assignment import StickyAssignor
from graphtide_workers.kafka.batches import parsed, split
from graphtide_workers.kafka.credentials import credentials
from graphtide_workers.kafka.feed import Delivery, Feed, Feeds, LogExpired

SESSION_SECONDS = 6  # the least that brokers allow by default; a dead worker is noticed after this long
_POLL_SECONDS = 0.05
_PROGRESS_SECONDS = 0.25
_PACE_SECONDS = 0.016  # about one turn of a router
# A worker that stands by, or whose feeds are full, fetches nothing, and must stay in the group all the same.
_MOST_IDLE_SECONDS = 100 * 365 * 24 * 3600


class _UnopenedBatch:
    """aiokafka checks it and drops it if it was aborted, but then finds it to hold one record: itself."""

    def __init__(self, content: bytes) -> None:
        self.content = content
        self._parsed = parsed(content)
        self.offset = self._parsed.next_offset - 1

    def __getattr__(self, name: str) -> Any:
        return getattr(self._parsed, name)

    def __iter__(self) -> Iterator[Self]:
        yield self

    def __next__(self) -> Any:
        return next(self._parsed)  # only a transaction's marker is read this way


class _UnopenedBatches:
    def __init__(self, fetched: bytes) -> None:
        self._contents = deque(split(fetched))

    def has_next(self) -> bool:
        return bool(self._contents)

    def next_batch(self) -> _UnopenedBatch:
        return _UnopenedBatch(self._contents.popleft())

    def size_in_bytes(self) -> int:
        return 0  # or a fetch that ends inside its first batch would skip a record


# Left alone, aiokafka decompresses a whole fetch, of any size, in the thread that sends the heartbeats.
fetching.MemoryRecords = _UnopenedBatches
fetching.PartitionRecords._consumer_record = lambda self, partition, batch: batch.content

# At DEBUG it logs a SASL password.
logging.getLogger("aiokafka.conn").addFilter(lambda record: record.levelno > logging.DEBUG)


def never_create_topics() -> None:
    """Left alone, aiokafka has the broker create a topic that it reads, should its owner delete it."""
    client.MetadataRequest = partial(MetadataRequest, allow_auto_topic_creation=False)


class BatchApp(faust.App):
    def __init__(self, group: str, kafka: KafkaSettings, feeds: Feeds, assignor: StickyAssignor) -> None:
        super().__init__(
            group,
            env={},  # or APP_VERSION, BROKER_URL and 90 other variables would override what is given here
            broker=[f"kafka://{server}" for server in kafka.servers],
            broker_credentials=credentials(kafka),
            broker_session_timeout=SESSION_SECONDS,
            broker_heartbeat_interval=0.5,
            broker_rebalance_timeout=SESSION_SECONDS + 2,
            broker_request_timeout=30,
            broker_max_poll_interval=_MOST_IDLE_SECONDS,
            consumer_auto_offset_reset="none",
            consumer_max_fetch_size=1 << 20,
            stream_wait_empty=False,
            stream_recovery_delay=0,
            topic_allow_declare=False,
            topic_disable_leader=True,
            web_enabled=False,
        )
        self.boot_strategy.enable_kafka_producer = False
        self.feeds = feeds
        self.sticky_assignor = assignor
        self.coordinator: Any = None
        self.coordinator_loop: Any = None

    def batches(self, *topics: str) -> faust.TopicT:
        return self.topic(*topics, schema=_PassThrough(), acks=False)

    def rejoin(self) -> None:
        """Has the group deal out its partitions again."""
        if self.coordinator:
            self.coordinator_loop.call_soon_threadsafe(self.coordinator.request_rejoin)

    @property
    def failure(self) -> BaseException | None:
        """The group's errors wait for the next fetch, which never comes while a worker stands by."""
        return self._crash_reason or (self.coordinator and self.coordinator._pending_exception)

    def _init_fixups(self) -> list[Any]:
        return []  # DJANGO_SETTINGS_MODULE would make it start Django

    def _new_transport(self) -> "_Transport":
        return _Transport(self.conf.broker_consumer, self, loop=self.loop)

    def _create_directories(self) -> None:
        pass  # for tables, of which there are none

    async def _producer_flush(self, on_timeout: Any) -> None:
        pass


class _PassThrough(faust.Schema):
    def loads_key(self, app: Any, message: Any, **_: Any) -> Any:
        return None

    def loads_value(self, app: Any, message: Any, **_: Any) -> Any:
        return message.value


class _Thread(driver.AIOKafkaConsumerThread):
    app: BatchApp

    def _create_worker_consumer(self, transport: Any) -> Any:
        consumer = super()._create_worker_consumer(transport)
        consumer._isolation_level = "read_committed"
        consumer._partition_assignment_strategy = [self.app.sticky_assignor]
        # A partition that has just been given room joins only the next request.
        consumer._fetch_max_wait_ms = int(1000 * _POLL_SECONDS)
        return consumer

    async def on_start(self) -> None:
        await super().on_start()
        self.app.coordinator_loop = asyncio.get_running_loop()
        self.app.coordinator = self._ensure_consumer()._coordinator
        fetcher = self._ensure_consumer()._fetcher
        fetcher._prefetch_backoff = 0.02
        fetcher._proc_fetch_request = _paced(fetcher._proc_fetch_request)
        self._reported: dict[TopicPartition, float] = {}

    async def _fetch_records(self, consumer: Any, *_: Any, **__: Any) -> dict[Any, list[Any]]:
        if consumer._fetcher.error_future.done():
            consumer._fetcher.error_future.result()
        assignment = consumer._subscription.subscription.assignment
        feeds = self._position_feeds(consumer, assignment) if assignment and assignment.active else {}
        if not feeds or not self.consumer.flow_active:
            await asyncio.sleep(_POLL_SECONDS / 5)
            return {}
        starts = {partition: assignment.state_value(partition).position for partition in feeds}
        try:
            found = await consumer._fetcher.fetched_records(set(feeds), timeout=_POLL_SECONDS)
        except NoOffsetForPartitionError:
            return {}  # after a rebalance it looked for this group's offsets, which the feeds stand in for
        except OffsetOutOfRangeError as error:
            ((partition, offset),) = error.args[0].items()
            if offset == feeds[partition].fetch_from:
                feeds[partition].expire(LogExpired(partition.topic, partition.partition, offset))
            return {}
        if not assignment.active:
            return {}
        deliveries = (
            self._delivery(partition, feed, starts[partition], found, assignment.state_value(partition))
            for partition, feed in feeds.items()
        )
        return {TP(each.topic, each.partition): [_as_record(each)] for each in deliveries if each}

    def _position_feeds(self, consumer: Any, assignment: Any) -> dict[TopicPartition, Feed]:
        """The feeds that want more, with the consumer moved to where each wants it from."""
        feeds = {}
        for partition in assignment.tps:
            feed = self.app.feeds.get(partition)
            if feed and feed.has_room:
                state, position = assignment.state_value(partition), feed.fetch_from
                if not state.has_valid_position or state.position != position:
                    consumer.seek(partition, position)
                feeds[partition] = feed
        return feeds

    def _delivery(self, partition: Any, feed: Feed, start: int, found: Any, state: Any) -> Delivery | None:
        batches, now = found.get(partition, []), time.monotonic()
        quiet = state.position == start and now < self._reported.get(partition, 0) + _PROGRESS_SECONDS
        if state.lso is None or quiet or feed.fetch_from != start:
            return None
        self._reported[partition] = now
        feed.fetch_from = state.position
        topic, number = partition
        return Delivery(topic, number, batches, start, state.position, state.lso, state.timestamp / 1000)


class _Consumer(driver.Consumer):
    def _new_consumer_thread(self) -> _Thread:
        return _Thread(self, loop=self.loop, beacon=self.beacon)

    async def seek_to_committed(self) -> dict[TP, int]:
        return {}

    def highwater(self, tp: TP) -> int:
        return 0  # only Faust's own monitor asks, and aiokafka raises if a rebalance has begun

    def on_buffer_full(self, tp: TP) -> None:
        pass

    def verify_event_path(self, now: float, tp: TP) -> None:
        pass  # a partition that is held back on purpose would be logged as stuck


class _Transport(driver.Transport):
    Consumer = _Consumer


def _paced(request: Any) -> Any:
    """Under a steady trickle, a fetch for every few records would take half of the interpreter."""
    not_before: dict[int, float] = {}

    async def paced(assignment: Any, broker: int, *rest: Any) -> Any:
        await asyncio.sleep(not_before.get(broker, 0) - time.monotonic())
        not_before[broker] = time.monotonic() + _PACE_SECONDS
        return await request(assignment, broker, *rest)

    return paced


def _as_record(delivery: Delivery) -> ConsumerRecord:
    """At offset 0, since Faust drops a record whose offset is below one that it has seen."""
    return ConsumerRecord(delivery.topic, delivery.partition, 0, 0, 0, None, delivery, None, 0, 0, ())
