"""TLS and SASL on a real broker. A worker uses both Kafka clients, so one prediction proves the two."""

import logging
import subprocess

import pytest
from confluent_kafka.admin import (
    AdminClient,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

from graphtide import Interaction, Publisher
from graphtide.client.connection import KafkaUnavailable
from graphtide_workers.broker import LocalBroker
from graphtide_workers.runtime.children import free_port
from tests.support.workers import drain, read_predictions, running, worker_settings

PASSWORD = "correct-horse"
LOGIN_MODULES = "org.apache.kafka.common.security"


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
    plain = f'{LOGIN_MODULES}.plain.PlainLoginModule required user_me="{PASSWORD}";'
    properties = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": str(folder / "keystore"),
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": str(folder / "client.pem"),
        "listener.name.ssl.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512",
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


@pytest.mark.parametrize("way", ["client certificate", "PLAIN", "SCRAM"])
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
