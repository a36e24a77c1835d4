import os
import pickle
import ssl
import traceback

import pytest

from graphtide.config.settings import KafkaSettings, Settings, SettingsError, known_keys, load_settings
from tests.support.examples import ROOT, code_blocks


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in os.environ:
        if name.startswith("GRAPHTIDE_"):
            monkeypatch.delenv(name)


def test_the_defaults_stay_on_this_machine():
    settings = load_settings()
    assert (settings.kafka.bootstrap, settings.web.host) == ("127.0.0.1:9092", "127.0.0.1")
    assert settings.database_url.get_secret_value() == "sqlite:///graphtide.db"


def test_options_beat_variables_which_beat_the_file(tmp_path, monkeypatch):
    text = 'shards = 2\n[kafka]\nbootstrap = "127.0.0.1:1"\n[outputs]\nnext_partners = 9\nembeddings = true\n'
    (tmp_path / "graphtide.toml").write_text(text, encoding="utf-8-sig")
    monkeypatch.setenv("GRAPHTIDE_SHARDS", "3")
    monkeypatch.setenv("GRAPHTIDE_OUTPUTS__NEXT_PARTNERS", "0")
    settings = load_settings(None, {"shards": 4, "kafka.bootstrap": None})
    assert (settings.shards, settings.kafka.bootstrap) == (4, "127.0.0.1:1")
    assert (settings.outputs.next_partners, settings.outputs.embeddings) == (0, True)


def test_a_variable_may_name_the_file(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHTIDE_CONFIG", "other.toml")
    with pytest.raises(SettingsError, match=r"Cannot read the configuration other\.toml"):
        load_settings()
    (tmp_path / "other.toml").write_text("shards = 5")
    assert load_settings().shards == 5


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("shard = 2", "shard (from graphtide.toml): no such setting; did you mean shards?"),
        ('[kafka]\nbootstrp = "x"', "did you mean kafka.bootstrap?"),
        ("[outputs]\nnext_partner = 1", "did you mean outputs.next_partners?"),
        ("shards = 0", "shards (from graphtide.toml): Input should be greater than 0"),
        ("[outputs]\nnext_partners = -1", "next_partners must be from 0"),
        ("[capacity]\npairs = 0", "at least 1"),
        ('[kafka]\nusername = "me"', "username and password go together"),
        (
            '[kafka]\nca_file = "absent.pem"',
            "kafka.ca_file (from graphtide.toml): Path does not point to a file",
        ),
        ('[topics]\nprefix = "a b"', "topics.prefix"),
        ("shards = ", "line 1"),
        ('[kafka]\nbootstrap = ","', "host:port"),
        (
            '[kafka]\nbootstrap = "SASL_SSL://localhost:1"',
            "asks for SASL_SSL, but the other settings mean SSL",
        ),
        ('[kafka]\nsasl_mechanism = "OAUTHBEARER"', "token_provider and sasl_mechanism"),
    ],
)
def test_a_mistake_in_the_file_is_named(tmp_path, text, message):
    (tmp_path / "graphtide.toml").write_text(text + "\n")
    with pytest.raises(SettingsError) as raised:
        load_settings()
    assert message in str(raised.value)


def test_a_mistyped_variable_is_named(monkeypatch):
    monkeypatch.setenv("GRAPHTIDE_KAFKA_BOOTSTRAP", "x")
    with pytest.raises(SettingsError, match=r"from GRAPHTIDE_KAFKA_BOOTSTRAP.*GRAPHTIDE_KAFKA__BOOTSTRAP\?"):
        load_settings()


@pytest.mark.parametrize("service", ["GRAPHTIDE", "GRAPHTIDE_WEB", "GRAPHTIDE_KAFKA__B"])
def test_the_variables_that_kubernetes_sets_for_a_service_are_passed_over(monkeypatch, service):
    links = {
        "SERVICE_HOST": "127.0.0.1",
        "SERVICE_PORT": "6066",
        "SERVICE_PORT_HTTP_METRICS": "6066",
        "PORT": "tcp://127.0.0.1:6066",
        "PORT_6066_TCP": "tcp://127.0.0.1:6066",
        "PORT_6066_TCP_PROTO": "tcp",
        "PORT_6066_TCP_PORT": "6066",
        "PORT_53_UDP_ADDR": "127.0.0.1",
    }
    for name, value in links.items():
        monkeypatch.setenv(f"{service}_{name}", value)
    assert load_settings() == Settings()
    monkeypatch.setenv(f"{service}_PORT", "8080")
    with pytest.raises(SettingsError, match=f"from {service}_PORT.*no such setting"):
        load_settings()


def test_variables_stay_text_and_reach_only_loaded_settings(monkeypatch):
    monkeypatch.setenv("GRAPHTIDE_KAFKA__USERNAME", "007")
    monkeypatch.setenv("GRAPHTIDE_KAFKA__PASSWORD", '{"a": 1}')
    monkeypatch.setenv("GRAPHTIDE_BELIEFS__PLUGINS__ENCODERS__SIZE", "a:B")
    monkeypatch.setenv("GRAPHTIDE_SHARDS", "")
    loaded = pickle.loads(
        pickle.dumps(load_settings(None, {"kafka.tls": False, "kafka.compression": "zstd"}))
    )
    kafka = {"username": "007", "password": '{"a": 1}', "tls": False, "compression": "zstd"}
    assert loaded == Settings(kafka=kafka, beliefs={"plugins": {"encoders": {"size": "a:B"}}})
    assert Settings().kafka.username is None


@pytest.mark.parametrize("name", ["KAFKA", "SHARDS__COUNT", "KAFKA__TLS__ON", "OUTPUTS__EMBEDDING"])
def test_a_variable_at_the_wrong_depth_is_an_error(monkeypatch, name):
    monkeypatch.setenv(f"GRAPHTIDE_{name}", "1")
    with pytest.raises(SettingsError, match=name.partition("_")[0].lower()):
        load_settings()


def test_servers_may_name_their_protocol_and_end_in_a_comma():
    login = {"username": "me", "password": "secret"}
    kafka = KafkaSettings(bootstrap="SASL_SSL://localhost:9093, sasl_ssl://[::1] ,", **login)
    assert kafka.servers == ["localhost:9093", "[::1]:9092"]
    assert kafka.confluent_config()["bootstrap.servers"] == "localhost:9093,[::1]:9092"
    assert KafkaSettings(bootstrap="SSL://localhost:1").security_protocol == "SSL"
    assert KafkaSettings(bootstrap="SASL_PLAINTEXT://localhost:1", **login).ssl_context() is None
    assert KafkaSettings(bootstrap="INTERNAL://localhost:1").security_protocol == "PLAINTEXT"


def test_certificates_are_checked_as_before_python_3_13(monkeypatch):
    strict = ssl.create_default_context()
    strict.verify_flags |= ssl.VERIFY_X509_STRICT
    monkeypatch.setattr(ssl, "create_default_context", lambda cafile: strict)
    context = KafkaSettings(tls=True).ssl_context()
    assert not context.verify_flags & ssl.VERIFY_X509_STRICT
    assert context.check_hostname and context.verify_mode == ssl.CERT_REQUIRED


def test_secrets_are_never_printed():
    settings = Settings(
        kafka={"username": "me", "password": "hunter2", "key_password": "hunter2"},
        registry={"password": "hunter2"},
        web={"token": "hunter2" * 4},
        database_url="postgresql://me:hunter2@127.0.0.1/db",
    )
    assert "hunter2" not in f"{settings} {settings!r} {settings.model_dump()} {settings.model_dump_json()}"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("KAFKA__PASSWORD", "hunter2"),
        ("KAFKA__PASWORD", "hunter2"),
        ("REGISTRY__URL", "http://me:hunter2@localhost"),
    ],
)
def test_an_error_does_not_repeat_the_value(monkeypatch, name, value):
    monkeypatch.setenv(f"GRAPHTIDE_{name}", value)
    with pytest.raises(SettingsError) as raised:
        load_settings()
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


def test_a_password_travels_over_tls_unless_that_is_turned_off():
    login = {"username": "me", "password": "secret"}
    assert KafkaSettings(**login).confluent_config()["security.protocol"] == "SASL_SSL"
    assert KafkaSettings(**login).ssl_context().check_hostname
    assert KafkaSettings(**login, tls=False).confluent_config()["security.protocol"] == "SASL_PLAINTEXT"
    assert KafkaSettings().ssl_context() is None


def test_the_manual_lists_every_key_and_its_example_loads(tmp_path):
    page = (ROOT / "docs/configuration.md").read_text()
    assert [key for key in known_keys() if f"`{key}`" not in page] == []
    (example,) = code_blocks("docs/configuration.md", "toml")
    (tmp_path / "graphtide.toml").write_text(example)
    assert load_settings().topics.labels == "payments.labels"
