import time
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import pytest
from confluent_kafka import Producer

from graphtide import Answer, Client, Entity, Query, Question, Subscriber
from graphtide.client import reading
from graphtide.client.asking import NoAnswer, QueryFailed
from graphtide.client.reading import Reader
from graphtide_schemas.codec import decode, encode
from graphtide_schemas.formats import BadRecord
from tests.support.records import prediction, prediction_batch
from tests.support.topics import client_settings, write_values
from tests.support.waiting import wait_until

QUERY = Query(Question.INTENSITY, (Entity("node", "a"), Entity("node", "b")))


def predict(settings, *ids):
    write_values(settings, settings.topics.predictions, [encode(prediction(each)) for each in ids])


def ids(predictions):
    return "".join(each.event_id for each in predictions)


def test_predictions_come_typed_or_as_batches_without_the_answers(settings):
    records = [prediction("a"), Answer("q", Question.BELIEF, "v1"), prediction("b", flags=("late",))]
    write_values(settings, settings.topics.predictions, map(encode, records))
    with Subscriber(settings, idle=0) as subscriber:
        assert list(subscriber) == records[::2]
    with Subscriber(settings, idle=0) as subscriber:
        rows = [row for batch in subscriber.batches() for row in batch.to_pylist()]
    assert rows == prediction_batch(records[::2]).to_pylist()


def test_only_committed_predictions_are_seen(settings, prefix):
    predict(settings, "a")
    producer = Producer(settings.kafka.confluent_config() | {"transactional.id": prefix})
    producer.init_transactions(60)
    for event_id, finish in (("x", producer.abort_transaction), ("b", producer.commit_transaction)):
        producer.begin_transaction()
        producer.produce(settings.topics.predictions, encode(prediction(event_id)))
        producer.flush(30)
        finish(30)
    with Subscriber(settings, idle=30) as subscriber:
        assert ids(islice(subscriber, 2)) == "ab"


def test_latest_starts_exactly_now(settings):
    predict(settings, "a")
    with Subscriber(settings, latest=True, idle=30) as subscriber:
        predict(settings, "b")
        assert next(subscriber).event_id == "b"


def test_a_group_resumes_after_what_it_finished(settings, prefix):
    predict(settings, *"abcde")
    with Subscriber(settings, group=prefix) as subscriber:
        assert ids(islice(subscriber, 2)) == "ab"
    with pytest.raises(ZeroDivisionError), Subscriber(settings, group=prefix) as subscriber:
        assert ids(islice(subscriber, 2)) == "cd"
        raise ZeroDivisionError
    with Subscriber(settings, group=prefix, idle=0) as subscriber:
        assert ids(subscriber) == "de"


def test_slow_members_of_a_group_get_each_prediction_once(broker, prefix, monkeypatch):
    """The first alone outlasts the time allowed between polls, and is far from done when the second joins."""
    limits = {"max.poll.interval.ms": 6000, "session.timeout.ms": 6000, "heartbeat.interval.ms": 200}
    monkeypatch.setattr(reading, "_MEMBERSHIP", limits)
    settings = client_settings(broker.bootstrap, prefix, partitions=2)
    expected = [f"{number:04}" for number in range(2000)]
    for partition in range(2):
        values = [encode(prediction(each)) for each in expected[partition::2]]
        write_values(settings, settings.topics.predictions, values, partition=partition)
    first, second = [], []

    def work(seen):
        with Subscriber(settings, group=prefix, idle=1) as subscriber:
            for each in subscriber:
                seen.append(each.event_id)
                time.sleep(0 if second else 0.1)

    with ThreadPoolExecutor() as pool:
        working = pool.submit(work, first)
        wait_until(lambda: len(first) > 65 or working.done(), "the first member to be slow")
        work(second)
        working.result()
    assert second
    assert sorted(first + second) == expected


def test_an_unreadable_record_raises_in_its_turn_and_loses_no_other(settings):
    write_values(
        settings, settings.topics.predictions, [encode(prediction("a")), b"?", encode(prediction("b"))]
    )
    with Subscriber(settings, idle=0) as subscriber:
        assert next(subscriber).event_id == "a"
        with pytest.raises(BadRecord, match="predictions/0@1"):
            next(subscriber)
        assert ids(subscriber) == "b"


def test_ask_returns_the_answer_to_its_own_query(settings):
    def reply(queries, **fields):
        query = decode(next(queries.batches(idle=30))[0].value())
        for query_id in ("another", query.query_id):
            answer = Answer(query_id, query.question, query_id[:7], **fields)
            write_values(settings, settings.topics.predictions, [encode(answer)], query_id.encode())
        return query

    with (
        Client(settings) as client,
        Reader(settings, settings.topics.queries) as queries,
        ThreadPoolExecutor() as pool,
    ):
        asked = pool.submit(reply, queries, value=2.5)
        answer = client.ask(QUERY)
        assert (answer.query_id, answer.value) == (asked.result().query_id, 2.5)
        assert asked.result().entities == QUERY.entities
        pool.submit(reply, queries, error="no such target")
        with pytest.raises(QueryFailed, match="no such target"):
            client.ask(QUERY)


def test_ask_gives_up_in_time_and_refuses_an_invalid_query(settings):
    with Client(settings) as client:
        with pytest.raises(NoAnswer, match=r"within 0\.3 s"):
            client.ask(QUERY, timeout=0.3)
        with pytest.raises(BadRecord, match="top must be"):
            client.ask(Query(Question.NEXT_NODE, top=0))
