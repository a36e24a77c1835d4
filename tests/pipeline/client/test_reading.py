import pytest
from confluent_kafka import KafkaError, KafkaException

from graphtide.client.reading import once_served


def failing(*codes):
    errors = iter(codes)

    def request():
        if code := next(errors, None):
            raise KafkaException(KafkaError(code))
        return "served"

    return request


def test_a_broker_that_has_not_heard_of_a_new_topic_is_asked_again_but_not_for_ever():
    assert (
        once_served(failing(KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError.NOT_LEADER_FOR_PARTITION))
        == "served"
    )
    with pytest.raises(KafkaException, match="UNKNOWN_TOPIC"):
        once_served(failing(*[KafkaError.UNKNOWN_TOPIC_OR_PART] * 10_000), timeout=0.1)
    with pytest.raises(KafkaException, match="AUTHORIZATION"):
        once_served(failing(KafkaError.TOPIC_AUTHORIZATION_FAILED))
