"""A producer that keeps order and never hides a failure."""

from collections.abc import Iterable
from typing import Any, Self

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from graphtide.client.connection import client_config
from graphtide.config.settings import Settings
from graphtide_schemas.errors import GraphtideError
from graphtide_schemas.headers import Headers
from graphtide_schemas.validation import MAX_RECORD_BYTES

_OVERHEAD_BYTES = 16_384  # the key and Kafka's own framing


class DeliveryError(GraphtideError):
    """Kafka did not confirm some records. `undelivered` has the topic and value of each.

    Some may have arrived all the same. `Publisher.resend` takes the list, and none counts twice.
    """

    def __init__(self, cause: str, undelivered: list[tuple[str, bytes | None]]) -> None:
        topics = ", ".join(sorted({topic for topic, _ in undelivered}))
        super().__init__(f"Kafka did not confirm {len(undelivered):,} record(s) for {topics}: {cause}")
        self.cause = cause
        self.undelivered = undelivered


class Sender:
    """`always` are headers for every record."""

    def __init__(self, settings: Settings, always: Headers = ()) -> None:
        self._always = list(always)
        self._closed = False
        failures: list[tuple[str, str, bytes | None]] = []

        def on_failure(error: KafkaError, message: Message) -> None:
            failures.append((error.str(), str(message.topic()), message.value()))

        self._failures = failures
        self._producer = Producer(
            client_config(settings)
            | {
                "enable.idempotence": True,
                # A leader that is not ready may refuse a producer's first request and then take its second.
                # The first would land after it, out of order.
                "max.in.flight.requests.per.connection": 1,
                "partitioner": "murmur2_random",  # as Java does
                "compression.type": settings.kafka.compression,
                "linger.ms": 2,
                "message.max.bytes": MAX_RECORD_BYTES + _OVERHEAD_BYTES,
                "message.timeout.ms": round(1000 * settings.kafka.delivery_seconds),
                "delivery.report.only.error": True,
                "on_delivery": on_failure,
            }
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Gives up what has not been flushed."""
        if not self._closed:
            self._closed = True
            self._producer.purge()
            self._producer.close()

    def send(self, topic: str, key: bytes | None, values: Iterable[Any], headers: Any = None) -> None:
        """Queue the values, and wait while the queue is full. `headers` go with the first."""
        produce = self._producer.produce
        headers = self._always + headers if headers else self._always
        for value in values:
            while True:
                try:
                    produce(topic, value, key, headers=headers) if headers else produce(topic, value, key)
                except BufferError:
                    self._producer.poll(0.01)
                    continue
                except KafkaException as error:
                    self._failures.append((error.args[0].str(), topic, value))
                break
            headers = self._always

    def poll(self) -> None:
        """Take in what Kafka has confirmed, which frees its memory."""
        self._producer.poll(0)

    def raise_failures(self) -> None:
        """Each failure is raised once."""
        if failures := self._failures[:]:
            del self._failures[: len(failures)]
            raise DeliveryError(failures[0][0], [(topic, value) for _, topic, value in failures])

    def wait(self) -> None:
        """Until every record is confirmed or has failed."""
        # In short steps, so that Ctrl-C is heard. Every record ends within kafka.delivery_seconds.
        while self._producer.flush(0.1):
            pass

    def flush(self) -> None:
        self.wait()
        self.raise_failures()
