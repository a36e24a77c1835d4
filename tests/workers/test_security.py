"""TLS and SASL on a real broker. A worker uses both Kafka clients, so one prediction proves the two."""

import base64
import json
import logging
import subprocess
import time

import pytest
from confluent_kafka.admin import (
    AclBinding,
    AdminClient,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)
from typer.testing import CliRunner

from graphtide import (
    Client,
    Entity,
    GraphtideError,
    Interaction,
    Label,
    Publisher,
    Query,
    Question,
    Subscriber,
)
from graphtide.client.asking import NoAnswer
from graphtide.client.connection import KafkaUnavailable, Topic, create_topics
from graphtide.client.dead_letters import read_dead_letters
from graphtide.client.sending import DeliveryError
from graphtide_schemas.codec import encode, to_batch
from graphtide_workers.broker import LocalBroker
from graphtide_workers.cli import build_app
from graphtide_workers.monitoring.survey import survey
from graphtide_workers.runtime.children import free_port
from graphtide_workers.runtime.process import variables_for
from graphtide_workers.trainer.follower import Follower
from tests.support.records import prediction
from tests.support.topics import client_settings, read_messages, write_values
from tests.support.waiting import wait_until
from tests.support.workers import drain, publish, read_predictions, running, worker_settings

PASSWORD = "correct-horse"
LOGIN_MODULES = "org.apache.kafka.common.security"


def token():
    """An unsigned JWT, which Kafka's default validator takes. Its expiry is in milliseconds, as Amazon's."""
    expires = int(time.time()) + 600
    parts = [json.dumps(each).encode() for each in ({"alg": "none"}, {"sub": "me", "exp": expires})]
    return "".join(
        base64.urlsafe_b64encode(part).decode().rstrip("=") + "." for part in parts
    ), 1000 * expires


def make_certificate(folder, name, *protection):
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -days 2"
    names = (
        f"-subj /CN={name} -addext subjectAltName=IP:127.0.0.1 -addext keyUsage=digitalSignature,keyCertSign"
    )
    arguments = f"{command} {names} -keyout {name}.key -out {name}.pem".split()
    subprocess.run([*arguments, *protection], cwd=folder, check=True, capture_output=True)


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    """The broker, and for each way of connecting, the `kafka` settings."""
    folder = tmp_path_factory.mktemp("certificates")
    make_certificate(folder, "broker", "-nodes")
    make_certificate(folder, "client", "-passout", f"pass:{PASSWORD}")
    (folder / "keystore").write_text(
        (folder / "broker.key").read_text() + (folder / "broker.pem").read_text()
    )
    ports = {"SSL": free_port(), "SASL_SSL": free_port()}
    sasl = "listener.name.sasl_ssl"
    plain = f'{LOGIN_MODULES}.plain.PlainLoginModule required user_me="{PASSWORD}" user_guest="{PASSWORD}";'
    oauth = f"{LOGIN_MODULES}.oauthbearer.OAuthBearerLoginModule"
    properties = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": str(folder / "keystore"),
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": str(folder / "client.pem"),
        "listener.name.ssl.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512,OAUTHBEARER",
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:me;User:CN=client",
        f"{sasl}.oauthbearer.sasl.jaas.config": f'{oauth} required unsecuredLoginStringClaim_sub="broker";',
        f"{sasl}.plain.sasl.jaas.config": plain,
        f"{sasl}.scram-sha-512.sasl.jaas.config": f"{LOGIN_MODULES}.scram.ScramLoginModule required;",
    }
    tls = {"bootstrap": f"127.0.0.1:{ports['SSL']}", "ca_file": folder / "broker.pem"}
    identity = {"certificate_file": folder / "client.pem", "key_file": folder / "client.key"}
    login = tls | {"bootstrap": f"127.0.0.1:{ports['SASL_SSL']}", "username": "me", "password": PASSWORD}
    ways = {
        "client certificate": tls | identity | {"key_password": PASSWORD},
        "PLAIN": login,
        "SCRAM": login | {"sasl_mechanism": "SCRAM-SHA-512"},
        "token": tls
        | {
            "bootstrap": f"SASL_SSL://127.0.0.1:{ports['SASL_SSL']},",
            "sasl_mechanism": "OAUTHBEARER",
            "token_provider": f"{__name__}:token",
        },
        "guest": login | {"username": "guest"},
        "wrong password": login | {"password": PASSWORD + "!"},
        "untrusted broker": login | {"ca_file": folder / "client.pem"},
        "no client certificate": tls,
    }
    with LocalBroker(properties=properties, listeners=ports) as broker:
        admin = AdminClient({"bootstrap.servers": broker.bootstrap})
        scram = ScramCredentialInfo(ScramMechanism.SCRAM_SHA_512, 4096)
        change = UserScramCredentialUpsertion("me", scram, PASSWORD.encode())
        admin.alter_user_scram_credentials([change])["me"].result(60)
        del admin
        yield broker, ways


@pytest.mark.parametrize("way", ["client certificate", "PLAIN", "SCRAM", "token"])
def test_an_event_becomes_a_prediction(secured, way, prefix, tmp_path, caplog, capfd):
    broker, ways = secured
    caplog.set_level(logging.INFO)
    for package in ("graphtide", "graphtide_workers"):  # all that logs.level = "debug" turns up
        caplog.set_level(logging.DEBUG, package)
    settings = worker_settings(broker, prefix, tmp_path, kafka=ways[way])
    with Publisher(settings) as publisher:
        publisher.publish(Interaction.between("a", "b", event_id="secured"))
    with running(settings) as worker:
        drain(worker)
    assert read_predictions(settings)["event_id"].to_pylist() == ["secured"]
    assert PASSWORD not in caplog.text + "".join(capfd.readouterr())


@pytest.mark.parametrize(
    ("way", "cause"),
    [
        ("wrong password", "Invalid username or password"),
        ("untrusted broker", "certificate verify failed"),
        ("no client certificate", "certificate"),
    ],
)
def test_a_refused_connection_says_why_without_the_secret(secured, way, cause, prefix, tmp_path):
    broker, ways = secured
    with pytest.raises(KafkaUnavailable, match=cause) as raised:
        Publisher(worker_settings(broker, prefix, tmp_path, kafka=ways[way]))
    assert PASSWORD not in str(raised.value)


def test_a_token_provider_that_fails_is_named(secured, prefix):
    settings = client_settings("", prefix, kafka=secured[1]["token"] | {"token_provider": "absent:token"})
    with pytest.raises(GraphtideError, match=r"token_provider absent:token .* No module named 'absent'"):
        Publisher(settings)


@pytest.fixture
def guest(secured, prefix):
    """Makes the topics with one prediction. Gives a function from rights to the settings of their holder."""
    broker, ways = secured
    owner = client_settings(broker.bootstrap, prefix)
    write_values(owner, owner.topics.predictions, [encode(prediction("seen"))])

    def allow(*rights):
        bindings = [
            AclBinding(kind, f"{prefix}.{name}", "literal", "User:guest", "*", operation, "allow")
            for operation, kind, name in map(str.split, rights)
        ]
        with AdminClient(owner.kafka.confluent_config()) as admin:
            for binding in bindings:
                admin.create_acls([binding])[binding].result(60)
        return client_settings("", prefix, kafka=ways["guest"])

    allow.owner = owner
    return allow


def test_a_publisher_needs_only_to_write_the_topics_that_it_uses(guest):
    with pytest.raises(GraphtideError, match="no right to it"):
        Publisher(guest())
    with Publisher(guest("write topic interactions")) as publisher:
        publisher.publish(Interaction.between("a", "b"))
    assert len(read_messages(guest.owner, guest.owner.topics.interactions)) == 1
    with pytest.raises(DeliveryError, match=r"labels: .*authorization"), Publisher(guest()) as publisher:
        publisher.publish(Label("a", "fraud", "yes"))


def test_readers_need_only_to_read_their_topic_and_any_group(guest, prefix):
    settings = guest("read topic predictions")
    with Subscriber(settings, idle=1) as subscriber:
        assert [each.event_id for each in subscriber] == ["seen"]
    with (
        pytest.raises(KafkaUnavailable, match="Group authorization"),
        Subscriber(settings, group="no") as subscriber,
    ):
        next(subscriber)
    with Subscriber(guest("read group alerts"), group=f"{prefix}.alerts", idle=0) as subscriber:
        assert [each.event_id for each in subscriber] == ["seen"]
    with Client(guest("write topic queries")) as client, pytest.raises(NoAnswer):
        client.ask(Query(Question.NEXT_NODE), timeout=1)
    assert len(read_messages(guest.owner, settings.topics.queries)) == 1
    assert list(read_dead_letters(guest("read topic dead-letters"))) == []


def test_a_pipeline_runs_on_the_topics_and_rights_that_the_topics_command_prints(secured, prefix, tmp_path):
    broker, ways = secured
    settings = worker_settings(broker, prefix, tmp_path, shards=2, kafka=ways["guest"])
    printed = CliRunner().invoke(
        build_app(), ["topics", "--json"], env=variables_for(settings), catch_exceptions=False
    )
    needs, owner = json.loads(printed.stdout), client_settings(broker.bootstrap, prefix)
    create_topics(
        owner, [Topic(each["name"], each["partitions"], each["config"]) for each in needs["topics"]]
    )

    def allow(role):
        operations = {"DescribeConfigs": "describe_configs"}
        with AdminClient(owner.kafka.confluent_config()) as admin:
            for _, operation, resource, name, pattern in (
                each.values() for each in needs["acls"] if each["role"] == role
            ):
                kind, operation = resource.replace("-", "_"), operations.get(operation, operation)
                binding = AclBinding(kind, name, pattern, "User:guest", "*", operation, "allow")
                admin.create_acls([binding])[binding].result(60)

    allow("worker")
    publish(owner, to_batch([Interaction.between("a", "b", event_id="allowed")]))
    write_values(owner, owner.topics.interactions, [b"not avro"])
    with running(settings) as worker, Client(settings) as client:
        drain(worker)
        assert client.ask(Query(Question.NEIGHBOURS, (Entity("node", "a"),))).ranked
        follower = Follower(worker.pipeline, None)
        assert wait_until(lambda: len(follower.poll()), "the trainer's event") == 1
        follower.close()
        assert survey(settings)["workers"] == 1
    assert read_predictions(owner)["event_id"].to_pylist() == ["allowed"]
    assert len(list(read_dead_letters(owner))) == 1
