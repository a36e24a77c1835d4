"""Plain reads and writes of a topic, as another program would do them."""

from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import AdminClient

from graphtide.client.connection import create_topics, public_topics
from graphtide.client.reading import Reader
from graphtide.config.settings import Settings


def client_settings(bootstrap, prefix, partitions=1, kafka=None, **more):
    topics = {"prefix": prefix, "partitions": partitions}
    return Settings(kafka={"bootstrap": bootstrap, **(kafka or {})}, topics=topics, **more)


def write_values(settings, topic, values, key=b"key", partition=-1):
    create_topics(settings, public_topics(settings))
    producer = Producer(settings.kafka.confluent_config())
    for value in values:
        producer.produce(topic, value, key, partition)
    assert producer.flush(30) == 0


def expire(settings, topics, offsets=None):
    """Deletes their records, as retention does: all, or in each partition those before its offset."""
    admin = AdminClient(settings.kafka.confluent_config())
    listed = admin.list_topics(timeout=30).topics
    ends = [
        TopicPartition(topic, partition, offsets[partition] if offsets else -1)
        for topic in topics
        for partition in listed[topic].partitions
    ]
    for deleted in admin.delete_records(ends).values():
        deleted.result()


def read_messages(settings, topic):
    with Reader(settings, topic) as reader:
        return [message for messages in reader.batches(idle=0) for message in messages]
