"""The HTTP API of two workers that hold a shard each."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pyarrow as pa
import pytest

from graphtide import Client, Entity, Interaction, Label, Publisher, Query, Question, Subscriber
from graphtide.client.connection import Topic, create_topics
from graphtide.config.settings import WebSettings
from graphtide.config.source_topics import SourceSettings
from graphtide.state.ownership import owners
from graphtide_schemas.formats import BadRecord
from graphtide_schemas.records import Participant
from graphtide_workers.app.monitor import Monitor
from graphtide_workers.app.worker import Worker
from graphtide_workers.web.decisions import Decisions
from graphtide_workers.web.openapi import description
from tests.support.examples import ROOT, code_blocks
from tests.support.workers import (
    assert_equals_clean_replay,
    drain,
    publish,
    wait_for,
    worker_settings,
    world,
    world_model,
)

TOKEN = {"Authorization": "Bearer sesame"}


@contextmanager
def serving(settings):
    worker = Worker(settings, world_model())
    decisions = Decisions(worker.pipeline, worker.job_of, worker.url_of)
    with (
        Monitor(settings, worker.status, lambda: None, decisions=decisions) as monitor,
        ThreadPoolExecutor(1) as pool,
    ):
        worker.url = monitor.advertised_url
        worker.outcome = pool.submit(worker.run)
        try:
            yield worker
        finally:
            worker.stop()
        worker.outcome.result()


@pytest.fixture(scope="module")
def workers(broker, tmp_path_factory):
    """When the tests are over, checks that no call has left a trace in the state."""
    source = SourceSettings(topic="api-logins", columns={"roles": {"user": "who.name", "host": "on"}})
    settings = worker_settings(broker, "api", tmp_path_factory.mktemp("api"), shards=2, sources=[source])
    settings = settings.model_copy(update={"web": WebSettings(port=0, token="sesame")})
    create_topics(settings, [Topic(source.topic, 2)])
    with ExitStack() as stack:
        both = [stack.enter_context(serving(settings)) for _ in range(2)]
        wait_for(both[0], lambda: all(len(each.status.shards) == 1 for each in both), "a shard each")
        publish(settings, world().events.slice(0, 1500))
        for each in both:
            drain(each)
        yield both
    with closing(both[0].pipeline), closing(both[1].pipeline):
        assert_equals_clean_replay(both[0].pipeline)


def post(worker, path, body, headers=TOKEN):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    try:
        with urlopen(Request(worker.url + path, data, headers), timeout=90) as response:
            return response.status, json.load(response)
    except HTTPError as error:
        return error.code, error.read().decode()


def logins(count):
    """Of different users, with the anchor last."""
    events = [each for each in world().events.slice(0, 1500).to_pylist() if each["relation"] == "login"]
    parties = {each["participants"][0]["id"]: each["participants"] for each in events}
    time = world().events["time"][1499].as_py() / 1e6 + 1
    return [
        Interaction(
            "login", [Participant(**each) for each in reversed(own)], time=time, event_id=f"new-{user}"
        )
        for user, own in list(parties.items())[:count]
    ]


def test_either_worker_gives_the_prediction_that_the_event_then_gets(workers):
    settings = workers[0].settings
    with Client(settings, url=workers[0].url) as one, Client(settings, url=workers[1].url) as other:
        for event in logins(6):  # one of the two forwards each
            assert (scored := one.score(event)) == other.score(event)
        with pytest.raises(BadRecord, match="cannot be scored"):
            one.score(Label("a", "target", "x"))
    with Publisher(settings) as publisher:
        publisher.publish(event)
    drain(workers[0])
    with Subscriber(settings, idle=0) as subscriber:
        (served,) = [each for each in subscriber if each.event_id == event.event_id]
    assert served.beliefs
    assert scored == served


def test_json_and_a_sources_shape_are_the_same_event(workers):
    time = world().events["time"][1499].as_py() + 2_000_000
    parties = [{"role": "user", "type": "user", "id": "ann"}, {"role": "host", "type": "host", "id": 7}]
    own = {"type": "login", "participants": parties, "time": time, "attributes": {"size": 2}}
    listed = own | {"attributes": [{"name": "size", "number": 2}]}
    theirs = {"relation": "login", "who": {"name": "ann"}, "on": 7, "time": time / 1e6, "size": 2}
    status, expected = post(workers[0], "/v1/score", own)
    assert status == 200
    assert expected.keys() == description()["components"]["schemas"]["Prediction"]["properties"].keys()
    for worker in workers:
        assert post(worker, "/v1/score", listed) == (200, expected)
        assert post(worker, "/v1/score?source=api-logins", theirs) == (200, expected)


def test_the_manuals_calls_and_many_queries_in_one(workers):
    score, queries = (
        json.loads(re.search("--json '(.*?)'", each, re.S)[1]) for each in code_blocks("docs/http.md", "sh")
    )
    assert post(workers[0], "/v1/score", score)[0] == 200
    user = logins(1)[0].participants[-1]
    queries["queries"] += [{"question": "neighbours", "entities": [{"type": user.type, "id": user.id}]}]
    status, body = post(workers[1], "/v1/queries", queries)
    assert status == 200
    assert [each["question"] for each in body["answers"]] == [
        "next_partners",
        "likeliest_items",
        "neighbours",
    ]
    with Client(workers[0].settings) as client:
        asked = client.ask(Query(Question.NEIGHBOURS, Entity(user.type, user.id)))
    assert asked.ranked
    assert [each["score"] for each in body["answers"][2]["ranked"]] == [each.score for each in asked.ranked]


def test_one_query_takes_sources_of_both_shards(workers):
    sources = [Entity(each.type, each.id) for each in {login.participants[-1] for login in logins(20)}]
    assert len(set(owners(*(pa.array(part) for part in zip(*sources, strict=True)), 2))) == 2
    query = {"question": "next_partners", "entities": [each._asdict() for each in sources], "top": 2}
    status, body = post(workers[0], "/v1/queries", {"queries": [query | {"new_only": True}]})
    with Client(workers[0].settings) as client:
        alone = client.ask_all(
            [Query(Question.NEXT_PARTNERS, each, top=2, new_only=True) for each in sources]
        )
        (unsplit,) = client._line.get().ask([Query(Question.NEXT_PARTNERS, sources)], 30)
    assert status == 200
    assert [[Entity(**each) for each in line["entities"]] for line in body["answers"][0]["ranked"]] == [
        [source, *line.entities]
        for source, answer in zip(sources, alone, strict=True)
        for line in answer.ranked
    ]
    assert all(len(answer.ranked) == 2 for answer in alone) and "one source" in unsplit.error
    crowd = query | {"entities": query["entities"][:1] * 600}
    assert post(workers[0], "/v1/queries", {"queries": [crowd, crowd]})[0] == 400


@pytest.mark.parametrize(
    ("path", "body", "headers", "status", "cause"),
    [
        ("/v1/score", {}, {}, 401, "token"),
        ("/v1/queries", {}, {"Authorization": "Bearer wrong"}, 401, "token"),
        ("/v1/score", {}, TOKEN | {"Sec-Fetch-Site": "cross-site"}, 403, "Other sites"),
        ("/v1/score", b" " * 1_000_001, TOKEN, 413, "1000000"),
        ("/v1/score", b"{", TOKEN, 400, "Invalid JSON"),
        ("/v1/score", {}, TOKEN, 400, "no participants"),
        ("/v1/score", {"card": "c1"}, TOKEN, 400, "card"),
        ("/v1/score", {"time": 2**70}, TOKEN, 400, "years"),
        ("/v1/score?source=other", {}, TOKEN, 400, "api-logins"),
        ("/v1/score?source=api-logins", {"time": "soon"}, TOKEN, 400, "'soon'"),
        ("/v1/score", {}, TOKEN | {"Graphtide-Forwarded-For": "other"}, 503, "another pipeline"),
        ("/v1/queries", {"queries": [{"question": "next_node"}] * 101}, TOKEN, 400, "100"),
        ("/v1/queries", {"queries": [{"question": "next_node", "top": 0}]}, TOKEN, 400, "top"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_refusal_names_its_cause(workers, path, body, headers, status, cause):
    found, text = post(workers[0], path, body, headers)
    assert found == status
    assert cause in text


def test_the_manual_has_todays_description():
    assert json.loads((ROOT / "docs/openapi.json").read_text()) == description()
