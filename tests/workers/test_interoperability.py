"""Other programs, the commands and the manual's examples, all against one running worker."""

import base64
import json
import os
import shlex
import shutil
import uuid
from dataclasses import replace
from itertools import islice

import pytest

from graphtide import GraphtideError, Interaction, Publisher, Subscriber
from graphtide.model import Model
from graphtide_schemas.codec import encode
from graphtide_schemas.formats import SCHEMA_FOLDER
from tests.support.examples import ROOT, code_blocks, run_command
from tests.support.maven import run_java, run_maven
from tests.support.topics import write_values
from tests.support.workers import drain, running, worker_settings


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.safetensors"
    Model.untrained().save(path)
    return path


@pytest.fixture(scope="module")
def worker(broker, model, tmp_path_factory):
    settings = worker_settings(broker, f"test-{uuid.uuid4().hex[:8]}", tmp_path_factory.mktemp("state"))
    with running(settings, Model.load(model)) as started:
        drain(started)
        yield started


@pytest.fixture
def settings(worker, monkeypatch):
    settings = worker.pipeline.settings
    monkeypatch.setenv("GRAPHTIDE_KAFKA__BOOTSTRAP", settings.kafka.bootstrap)
    monkeypatch.setenv("GRAPHTIDE_TOPICS__PREFIX", settings.topics.prefix)
    return settings


def json_lines(*arguments):
    return [json.loads(line) for line in run_command(*arguments).stdout.splitlines()]


def test_the_manuals_examples_run(settings, worker, capsys):
    for page in ("docs/records.md", "docs/clients.md", "docs/queries.md", "README.md"):
        names = {}  # a page's later examples build on its earlier ones
        for block in code_blocks(page, "python"):
            if "graphtide.fit" not in block:  # the tests of frames run that one, on frames
                exec(block, names)
    assert "payment-1 " in capsys.readouterr().out
    lines = "".join(code_blocks("docs/clients.md", "sh")).splitlines()
    printed = [run_command(*shlex.split(line)[1:]).stdout for line in lines]
    assert "add_edge follows" in printed[0]
    assert "bob" in printed[2]
    assert 0 <= json.loads(printed[3])["wait"]["probability"] <= 1


def test_a_published_file_gets_the_ids_that_score_gives(settings, worker, model, tmp_path):
    file = tmp_path / "events.csv"
    file.write_text("source,target,time\n007,NA,1800000003\nNA,007,1800000001\nNA,007,1800000001\n")
    for _ in range(2):
        run_command("publish", file, "--rate", 1000)
    drain(worker)
    received = json_lines("subscribe", "--entity", "007", "--idle", 0)
    scored = json_lines("score", file, "--model", model)
    assert len(scored) == 3 and received[0].keys() == scored[0].keys()
    for name in ("event_id", "time", "kind", "entities"):
        assert [each[name] for each in received] == [each[name] for each in scored]


def test_subscribe_filters_resumes_and_keeps_text_off_the_terminal(settings, worker, prefix):
    hostile = "[red]\x1b[2J"
    with Publisher(settings) as publisher:
        for number in range(3):
            publisher.publish(Interaction.between(hostile, ("till", "t"), event_id=f"till-{number}"))
    drain(worker)

    def ids(*filters):
        return [each["event_id"] for each in json_lines("subscribe", "--idle", 0, *filters)]

    assert ids("--type", "till", "--kind", "interaction") == ["till-0", "till-1", "till-2"]
    assert ids("--type", "till", "--entity", hostile) == ids("--type", "till", "--kind", "add_node") == []
    assert ids("--type", "till", "--group", prefix, "-n", 1) == ["till-0"]
    assert ids("--type", "till", "--group", prefix) == ["till-1", "till-2"]
    table = run_command("subscribe", "--idle", 0, "--table", "--type", "till").stdout
    assert table.count(r"[red]\x1b[2J, till t") == 3


def test_a_refused_record_is_listed_with_its_bytes_and_not_replayed(settings, worker):
    value = encode(replace(Interaction.between("a", "b"), participants=[("[b]odd", "node", "")]))
    write_values(settings, settings.topics.interactions, [value])
    drain(worker)
    (letter,) = json_lines("dead-letters", "list", "--json", "--reason", "odd")
    assert base64.b64decode(letter["value"]) == value
    place = "{topic}/{partition}@{offset}".format(**letter)
    assert "participant '[b]odd' has an empty id" in run_command("dead-letters", "list", place).stdout
    with pytest.raises(GraphtideError, match="1 would be refused again"):
        run_command("dead-letters", "replay", place)


@pytest.mark.parametrize("compression", ["gzip", "snappy", "lz4", "zstd"])
def test_compressed_topics_work(settings, compression):
    kafka = settings.kafka.model_copy(update={"compression": compression})
    with Subscriber(settings, latest=True, idle=60) as subscriber:
        with Publisher(settings.model_copy(update={"kafka": kafka})) as publisher:
            for _ in range(200):
                publisher.publish(Interaction.between("squeezed", "b"))
        ids = [each.event_id for each in islice(subscriber, 200)]
    assert ids == [f"{publisher.stream}:{number}" for number in range(200)]


def test_java_publishes_and_reads_with_only_the_schemas(settings, worker, tmp_path):
    project = shutil.copytree(ROOT / "examples/java", tmp_path / "java")
    run_maven(project, "compile", "dependency:copy-dependencies")
    classpath = os.pathsep.join([f"{project}/target/classes", f"{project}/target/dependency/*"])
    where = (SCHEMA_FOLDER, settings.kafka.bootstrap, settings.topics.prefix)

    run_command("ask", "next_node")  # the consumer must get past an answer
    run_java("-cp", classpath, "PublishPayments", *where, 20)
    drain(worker)
    expected = json_lines("subscribe", "--idle", 0)
    printed = run_java("-cp", classpath, "ReadPredictions", *where, len(expected))

    received = [json.loads(line) for line in printed.splitlines()]
    assert [each["event_id"] for each in received[-20:]] == [f"payment-{number}" for number in range(20)]
    assert received[-1]["entities"][0] == {"role": "payer", "type": "card", "id": "card-4"}
    for name in ("intensity", "anomaly"):
        assert [each[name] for each in received] == [each[name] for each in expected]
