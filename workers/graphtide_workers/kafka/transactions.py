"""Output and the offsets that it came from, committed together or not at all."""

from collections.abc import Iterable, Mapping
from concurrent.futures import Future
from threading import Thread

from confluent_kafka import KafkaError, KafkaException, Producer, TopicPartition

from graphtide.config.settings import KafkaSettings
from graphtide_workers.kafka.limits import MOST_BYTES
from graphtide_workers.kafka.offsets import PATIENCE_SECONDS, client_config

BY_KEY = -1  # as a partition
_BATCH_BYTES = 1_000_000


class Transactions:
    """Making one fences every earlier producer of that name, and settles its open transaction.

    Any failure raises KafkaException. The owner then starts again from what was committed.
    """

    def __init__(self, kafka: KafkaSettings, name: str, limits: Mapping[str, int] | None = None) -> None:
        """`limits` are the `record_limits` of the topics that it will write."""
        self.limits = limits or {}
        self._producer = Producer(
            {
                **client_config(kafka),
                "transactional.id": name,
                "transaction.timeout.ms": 9000,  # an open transaction holds readers up
                "max.in.flight.requests.per.connection": 1,  # or a refused first request could be overtaken
                "partitioner": "murmur2_random",
                "compression.type": kafka.compression,
                "message.max.bytes": MOST_BYTES,
                "batch.size": min([_BATCH_BYTES, *self.limits.values()]),
                "queue.buffering.max.messages": 0,  # unlimited: a transaction's size is bounded already
                "delivery.report.only.error": True,
                "socket.nagle.disable": True,
                "linger.ms": 20,  # a commit does not wait for it
                "retry.backoff.ms": 10,
            }
        )
        self._producer.init_transactions(PATIENCE_SECONDS)

    def close(self) -> None:
        """Frees the producer, which a failure's traceback would keep connected.

        Its own `close` would wait for a broker that is down, or free it under a commit that was given up.
        """
        del self._producer

    def begin(self) -> None:
        self._producer.begin_transaction()

    def send_to(self, topic: str, partition: int, value: bytes) -> None:
        self._producer.produce(topic, value, partition=partition)

    def send_keyed(
        self, topic: str, keys: Iterable[bytes | None], values: Iterable[bytes], partition: int = BY_KEY
    ) -> None:
        produce = self._producer.produce
        for key, value in zip(keys, values, strict=True):
            produce(topic, value, key, partition)

    def commit(self, offsets: list[TopicPartition], group_metadata: object) -> None:
        """After a broker's crash librdkafka can block for ever, despite its timeout, so a thread calls it.

        Giving up is safe: the next producer of this name fences this one before it reads the offsets.
        """
        outcome: Future[None] = Future()
        producer = self._producer

        def commit() -> None:
            try:
                producer.send_offsets_to_transaction(offsets, group_metadata, PATIENCE_SECONDS)
                producer.commit_transaction(PATIENCE_SECONDS)
                outcome.set_result(None)
            except Exception as error:
                outcome.set_exception(error)

        Thread(target=commit, daemon=True).start()
        try:
            outcome.result(PATIENCE_SECONDS + 2)
        except TimeoutError:
            raise KafkaException(KafkaError(KafkaError._TIMED_OUT, "a commit got no answer")) from None
