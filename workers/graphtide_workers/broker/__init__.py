"""Single-node Apache Kafka on loopback, for the demo, the tests and first steps."""

from graphtide_workers.broker.local import LocalBroker

__all__ = ["LocalBroker"]
