import os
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
