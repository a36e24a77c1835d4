"""`graphtide erase`: on the real broker, by searching all that the database holds, and in a shard alone."""

import json
from contextlib import closing
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import sqlalchemy as sql
from typer.testing import CliRunner

from graphtide import Publisher
from graphtide.client.connection import Topic, create_topics
from graphtide.client.dead_letters import read_dead_letters
from graphtide.config.options import Shard
from graphtide.config.settings import Settings
from graphtide.online import OnlineSettings
from graphtide.store import Store, tables
from graphtide.store.chunks import from_chunks
from graphtide.store.snapshots import Snapshot
from graphtide_schemas.codec import encode, to_batch
from graphtide_schemas.kinds import MICROSECONDS, Entity, Kind
from graphtide_schemas.queries import Query, Question
from graphtide_schemas.records import GraphEvent, Interaction, Participant
from graphtide_workers.cli import build_app
from graphtide_workers.control.pipeline import Pipeline
from graphtide_workers.control.rebuild import start_generation
from graphtide_workers.inbox.erased import Blocklist
from graphtide_workers.inbox.messages import NO_ROWS, QUERY_KIND, QUERY_LANE, ROWS, Block, Erase
from graphtide_workers.operations import erase as operation
from graphtide_workers.runtime.process import variables_for
from graphtide_workers.shard.state import Output, ShardState
from graphtide_workers.trainer.agent import TrainerAgent
from tests.support.cases import alert
from tests.support.topics import read_messages, write_values
from tests.support.waiting import wait_until
from tests.support.workers import (
    assert_equals_clean_replay,
    drain,
    predicted_ids,
    publish,
    read_predictions,
    running,
    worker_settings,
    world,
    world_model,
)

# Nothing in these repeats, so compression leaves each whole the first time that it meets it.
ANN = Entity("user", "q7Zk2xVw9RbT")
BOB = Entity("user", "J4mYc8HdLp3N")
ANNS_MAIL = Entity("email", "u5GeXf1sKa6W")
BOBS_MAIL = Entity("email", "B0iDt#hCn%Ev")
SMALL_WINDOW = OnlineSettings(first_round=10**9, window=100)


def mail(sender, message, time, event_id):
    others = [Participant("recipients", "user", f"friend {number}") for number in range(6)]
    roles = [Participant("sender", *sender), *others, Participant("message", *message)]
    return Interaction("email", roles, time=time, event_id=event_id, stream=event_id, sequence=0)


def traces(store, entities):
    """Those whose ids are in any stored snapshot, decompressed, or in any other row."""
    with store.database.reading() as connection:
        rows = [row for table in tables.metadata.sorted_tables for row in connection.execute(table.select())]
        texts = [cell if isinstance(cell, bytes) else str(cell).encode() for row in rows for cell in row]
        for row in connection.execute(tables.snapshots.select()).all():
            query = tables.snapshot_chunks.select().filter_by(snapshot=row.id).order_by("number")
            manifest = json.loads(row.manifest)
            chunks = [each.content for each in connection.execute(query)]
            texts += map(
                np.ndarray.tobytes, from_chunks(manifest["layout"], chunks, manifest["checksums"]).values()
            )
    return found_in(b"".join(texts), entities)


def found_in(content, entities):
    spellings = {entity: (entity.id.encode(), entity.id.encode().hex().encode()) for entity in entities}
    return [entity for entity in entities if any(each in content for each in spellings[entity])]


def follow(pipeline):
    with closing(TrainerAgent(pipeline, SMALL_WINDOW)) as agent:
        wait_until(lambda: agent.step() or agent.follower.is_caught_up, "the trainer to catch up")
        agent.save()


def test_an_entity_is_gone_from_the_database_and_stays_out(broker, prefix, tmp_path, monkeypatch):
    def command(entity):
        arguments = ["erase", entity.id, "--type", entity.type]
        return CliRunner().invoke(build_app(), arguments, env=variables_for(settings), catch_exceptions=False)

    def raise_alert(*parties):
        entities = tuple(Participant("party", *each) for each in parties)
        made = replace(alert(""), about=parties[0], entities=entities, reasons=(f"of {parties[-1].id}",))
        write_values(settings, settings.topics.alerts, [encode(made)])

    def in_files(entities):
        return found_in(b"".join(path.read_bytes() for path in tmp_path.glob("graphtide.db*")), entities)

    settings = worker_settings(broker, prefix, tmp_path, shards=2, worker={"snapshot_seconds": 0.2})
    store = Store(settings)
    everyone = [ANN, ANNS_MAIL, BOB, BOBS_MAIL]
    time = world().events["time"][300].as_py() / 1e6
    personal = to_batch([mail(ANN, ANNS_MAIL, time, "ann's"), mail(BOB, BOBS_MAIL, time, "bob's")])
    events = pa.concat_batches([world().events.slice(0, 300), personal, world().events.slice(300, 300)])
    with running(settings, world_model()) as worker, closing(Pipeline.existing(settings)) as pipeline:
        publish(settings, events)
        drain(worker)
        follow(pipeline)
        wait_until(lambda: traces(store, everyone) == everyone, "a snapshot")
        raise_alert(ANN, ANNS_MAIL)
        raise_alert(Entity("host", "h1"), ANN, ANNS_MAIL)
        wait_until(lambda: len(store.cases.latest_alerts(9, ANN)) == 2, "her cases")
        assert ANN in in_files(everyone)
        printed = command(ANN)
        assert traces(store, everyone) == [BOB, BOBS_MAIL]
        assert in_files([ANN, ANNS_MAIL]) == []
        assert "Check the ids" not in printed.stderr
        assert f"{prefix}.interactions for ever" in " ".join(printed.stdout.split())
        assert f"{prefix}.inbox-1 20" in " ".join(printed.stdout.split())

        # An archive is published again, and a trainer reads the inbox from its start.
        publish(settings, to_batch([mail(ANN, ANNS_MAIL, time, "again")]))
        drain(worker)
        with store.database.writing() as connection:
            connection.execute(tables.snapshots.delete().filter_by(owner="trainer"))
        follow(pipeline)
    assert traces(store, everyone) == [BOB, BOBS_MAIL]
    (letter,) = read_dead_letters(settings)
    assert ("erased" in letter.reason, letter.value) == (True, None)
    assert_equals_clean_replay(Pipeline.existing(settings))

    # With the workers stopped, after a command that was interrupted, and for an id that is unknown.
    raise_alert(BOB, BOBS_MAIL)  # which no worker has come to
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Pipeline, "send", lambda *_: 1 / 0)
        operation.erase(settings, [BOB])
    assert "knew 0 of 1" in command(Entity("node", "unknown")).stderr
    assert traces(store, everyone) == in_files(everyone) == []

    start_generation(settings, store, None)
    with (
        running(settings) as worker,
        Publisher(settings) as publisher,
        closing(Pipeline.existing(settings)) as pipeline,
    ):
        drain(worker)
        follow(pipeline)
        wait_until(lambda: pipeline.snapshots("shard-0").saved_at(), "a snapshot")
        assert traces(store, everyone) == []
        publisher.publish(Interaction("login", [Participant("user", *ANN)], event_id="a new Ann"))
        publisher.flush()
        drain(worker)
    assert traces(store, everyone) == [ANN]
    assert sorted(read_predictions(settings)["event_id"].to_pylist()) == sorted(
        [*predicted_ids(events), "a new Ann"]
    )
    assert len(list(read_dead_letters(settings))) == 1


def as_rows(events, query=None):
    columns = to_batch(events).to_pylist()
    rows = [row | {"lane": 1, "offset": offset} for offset, row in enumerate(columns)]
    if query:
        rows.append(
            {
                "kind": QUERY_KIND,
                "time": rows[-1]["time"],
                "lane": QUERY_LANE,
                "offset": 0,
                "query": encode(replace(query, query_id="q")),
            }
        )
    return pa.RecordBatch.from_pylist([row | {"silent": False, "due": row["time"]} for row in rows], ROWS)


@pytest.fixture
def store(tmp_path):
    return Store(Settings(database_url=f"sqlite:///{tmp_path}/graphtide.db"))


@pytest.mark.parametrize("seed", range(4))
def test_shards_end_clean_whatever_was_waiting_or_on_its_way(store, seed):
    """The shards take their messages at random paces, so summaries and parts of answers cross the erasure."""
    chance = np.random.default_rng(seed)
    model = world_model()
    shards = [ShardState.empty(Shard(index, 3), "", Settings(), lambda _: model) for index in range(3)]
    edge = GraphEvent(Kind.ADD_EDGE, ANN, Entity("user", "friend 0"), time=1)
    early = as_rows(
        [edge, mail(ANN, ANNS_MAIL, 2, "early")], Query(Question.LIKELIEST_ITEMS, kind=Kind.DELETE_EDGE)
    )
    waiting = as_rows(
        [mail(BOB, BOBS_MAIL, 8, "other"), mail(ANN, ANNS_MAIL, 9, "waiting")],
        Query(Question.NEIGHBOURS, (ANN,)),
    )
    erase = Erase(store.erasures.add([ANN], {}).model_dump_json().encode())
    blocks = [Block(1, 2, 5 * MICROSECONDS, NO_ROWS), Block(0, 2, None, early), Block(0, 2, None, waiting)]
    inboxes = [[*blocks, erase, erase] for _ in shards]
    predicted = []
    answers = []
    while ready := [index for index, inbox in enumerate(inboxes) if inbox]:
        index = chance.choice(ready)
        output = Output()
        shards[index].apply([inboxes[index].pop(0)], output)
        for target, message in output.messages:
            inboxes[target].append(message)
        predicted += [each for _, batch in output.scored for each in batch["event_id"].to_pylist()]
        answers += output.answers
        if shards[index].notes()["erased"]:
            content = b"".join(array.tobytes() for array in shards[index].snapshot().values())
            assert found_in(content, [ANN, ANNS_MAIL, BOB]) == [BOB]
    assert [shard.notes()["erased"] for shard in shards] == [1, 1, 1]
    assert sum(shard.notes()["found"] for shard in shards) == 1
    assert sorted(predicted) == ["", "early", "waiting"]
    assert {answer.question for answer in answers} == {Question.LIKELIEST_ITEMS, Question.NEIGHBOURS}


def test_only_an_erased_entitys_earlier_events_are_kept_out(store):
    plumless, buckeroo = Entity("node", "plumless"), Entity("node", "buckeroo")  # they share a CRC-32
    erasure = store.erasures.add([plumless], {"interactions": [2]})
    later = erasure.time / MICROSECONDS + 60
    events = [
        Interaction.between("x", plumless.id, time=later),  # published before
        Interaction.between(buckeroo.id, "x", time=1),
        Interaction.between(plumless.id, "x", time=1),  # dated before
        Interaction.between(plumless.id, "x", time=later),
    ]
    for topic_id, expected in (("interactions", [0, 2]), ("made again", [2])):
        blocklist = Blocklist([erasure], ["graph", topic_id, "labels", "queries"], routers=1)
        assert np.flatnonzero(blocklist.blocks(as_rows(events), 0)).tolist() == expected


def test_postgresql_keeps_no_deleted_snapshot_in_its_tables(postgres):
    def in_files():
        with store.database.writing() as connection:
            connection.exec_driver_sql("CHECKPOINT")
            number = connection.scalar(
                sql.text("SELECT oid FROM pg_database WHERE datname = current_database()")
            )
        folder = postgres.directory / "data" / "base" / str(number)
        return found_in(b"".join(path.read_bytes() for path in folder.iterdir()), [ANN, BOB])

    def snapshot(entity, erased):
        content = (
            np.random.default_rng(0).bytes(9000) + entity.id.encode() + np.random.default_rng(1).bytes(99)
        )
        return Snapshot("model", {"erased": erased}, {"names": np.frombuffer(content, np.uint8)})

    store = Store(Settings(database_url=postgres.new_database()))
    snapshots = store.snapshots(1, "shard-0")
    epoch = snapshots.claim()
    for each in (snapshot(ANN, 0), snapshot(BOB, 1), snapshot(ANN, 0)):
        snapshots.save(each, epoch)
    assert (traces(store, [ANN, BOB]), in_files()) == ([BOB], [ANN, BOB])
    store.purge(1)
    assert in_files() == [BOB]
    store.database.close()


def test_an_erased_entitys_records_in_a_source_are_passed_over_and_stay_there(broker, prefix, tmp_path):
    def pay(event_id, card, paid_at):
        record = {"id": event_id, "card": card, "shop": "s1", "paid_at": paid_at}
        write_values(settings, topic, [json.dumps(record).encode()], partition=1)

    def serve():
        with running(settings) as worker:
            drain(worker)

    topic = f"{prefix}-payments"
    card = Entity("node", ANN.id)
    columns = {"time": "paid_at", "source": "card", "target": "shop", "event_id": "id"}
    settings = worker_settings(broker, prefix, tmp_path, sources=[{"topic": topic, "columns": columns}])
    store = Store(settings)
    create_topics(settings, [Topic(topic, 2)])
    pay("routed", card.id, "2026-01-01T00:00:00Z")
    serve()
    assert traces(store, [card]) == [card]

    pay("waiting, and dated ahead", card.id, "2999-01-01T00:00:00Z")
    outcome = operation.erase(settings, [card])
    assert outcome.found == 1 and topic in outcome.kept_until
    pay("backdated", card.id, "2026-01-02T00:00:00Z")
    pay("another's", "c2", "2026-01-03T00:00:00Z")
    serve()
    assert traces(store, [card]) == []
    start_generation(settings, store, None)
    serve()
    assert traces(store, [card]) == []
    assert read_predictions(settings)["event_id"].to_pylist() == ["routed", "another's"]
    letters = [(each.place, each.value) for each in read_dead_letters(settings)]
    assert sorted(letters) == [(f"{topic}/1@1", None), (f"{topic}/1@2", None)]
    assert len(read_messages(settings, topic)) == 4
