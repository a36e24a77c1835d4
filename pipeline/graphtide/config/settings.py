"""The one configuration, from a TOML file and `GRAPHTIDE_*` variables. An unknown key is an error."""

import os
import ssl
import tomllib
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    FilePath,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationError,
    field_validator,
    model_validator,
)

from graphtide.config.beliefs import BeliefOptions
from graphtide.config.options import Capacity, Outputs
from graphtide_schemas.errors import GraphtideError

DEFAULT_FILE = Path("graphtide.toml")
VARIABLE_PREFIX = "GRAPHTIDE_"
FILE_VARIABLE = "GRAPHTIDE_CONFIG"


class SettingsError(GraphtideError):
    """Names the key and where it was set, never its value."""


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)


class KafkaSettings(Section):
    """How every Kafka client connects."""

    bootstrap: str = Field(default="127.0.0.1:9092", min_length=1)
    tls: bool | None = None  # None: on as soon as a certificate or a login is given
    ca_file: FilePath | None = None
    certificate_file: FilePath | None = None
    key_file: FilePath | None = None
    key_password: SecretStr | None = None
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = "PLAIN"
    username: str | None = None
    password: SecretStr | None = None
    compression: Literal["none", "gzip", "snappy", "lz4", "zstd"] = "lz4"  # of what a publisher sends
    delivery_seconds: float = Field(default=120, ge=0.1, le=86_400)  # how long a publisher tries a record

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if (self.username is None) != (self.password is None):
            raise ValueError("username and password go together")
        if (self.certificate_file is None) != (self.key_file is None):
            raise ValueError("certificate_file and key_file go together")
        if self.tls is False and (self.ca_file or self.certificate_file):
            raise ValueError("certificates are given, but tls is false")
        return self

    @property
    def uses_tls(self) -> bool:
        implied = bool(self.ca_file or self.certificate_file or self.username)
        return implied if self.tls is None else self.tls

    @property
    def security_protocol(self) -> str:
        if self.username is None:
            return "SSL" if self.uses_tls else "PLAINTEXT"
        return "SASL_SSL" if self.uses_tls else "SASL_PLAINTEXT"

    def confluent_config(self) -> dict[str, Any]:
        """The connection for any confluent-kafka client. It holds secrets: never log it."""
        config = {
            "bootstrap.servers": self.bootstrap,
            "security.protocol": self.security_protocol,
            "ssl.ca.location": self.ca_file,
            "ssl.certificate.location": self.certificate_file,
            "ssl.key.location": self.key_file,
            "ssl.key.password": reveal(self.key_password),
            "sasl.mechanism": self.sasl_mechanism if self.username else None,
            "sasl.username": self.username,
            "sasl.password": reveal(self.password),
        }
        return {key: str(value) for key, value in config.items() if value is not None}

    def ssl_context(self) -> ssl.SSLContext | None:
        """The same TLS for Faust's client; None without TLS."""
        if not self.uses_tls:
            return None
        context = ssl.create_default_context(cafile=self.ca_file)
        if self.certificate_file:
            context.load_cert_chain(self.certificate_file, self.key_file, reveal(self.key_password) or "")
        return context


class TopicSettings(Section):
    """Topic names, and how the workers create the topics that are missing."""

    prefix: str = Field(default="graphtide", pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,199}$")
    partitions: PositiveInt = 1  # of each input topic and of the predictions
    replication: PositiveInt | None = None  # None: the broker's default

    def named(self, name: str) -> str:
        return f"{self.prefix}.{name}"

    @property
    def graph_events(self) -> str:
        return self.named("graph-events")

    @property
    def interactions(self) -> str:
        return self.named("interactions")

    @property
    def labels(self) -> str:
        return self.named("labels")

    @property
    def queries(self) -> str:
        return self.named("queries")

    @property
    def predictions(self) -> str:
        return self.named("predictions")

    @property
    def dead_letters(self) -> str:
        return self.named("dead-letters")

    @property
    def inputs(self) -> tuple[str, ...]:
        return (self.graph_events, self.interactions, self.labels, self.queries)


class RegistrySettings(Section):
    """A Confluent-compatible schema registry. Without `url`, records use Avro's single-object encoding."""

    url: str | None = Field(default=None, pattern=r"^https?://[^@]+$")  # a login goes below, as a secret
    username: str | None = None
    password: SecretStr | None = None
    ca_file: FilePath | None = None
    patience_seconds: PositiveFloat = 30  # how long one look-up is retried


class WebSettings(Section):
    """Health checks, metrics and the dashboard."""

    host: str = "127.0.0.1"
    port: int = Field(default=6066, ge=0, le=65535)
    token: SecretStr | None = None


class WorkerSettings(Section):
    train: bool = True  # keep learning from the stream, on the worker that holds shard 0
    snapshot_seconds: PositiveFloat = 30
    rows_ahead: PositiveInt | None = None  # how far a router may lead a shard; None: by the number of shards


class LogSettings(Section):
    level: Literal["debug", "info", "warning", "error"] = "info"
    format: Literal["auto", "json", "text"] = "auto"  # auto: text on a terminal, else JSON


class Settings(Section):
    kafka: KafkaSettings = KafkaSettings()
    topics: TopicSettings = TopicSettings()
    registry: RegistrySettings = RegistrySettings()
    web: WebSettings = WebSettings()
    logs: LogSettings = LogSettings()
    worker: WorkerSettings = WorkerSettings()
    database_url: SecretStr = SecretStr("sqlite:///graphtide.db")  # may hold a password
    ontology: FilePath | None = None
    shards: PositiveInt = 1
    outputs: Outputs = Outputs()
    capacity: Capacity = Capacity()
    beliefs: BeliefOptions = BeliefOptions()

    @field_validator("outputs")
    @classmethod
    def _outputs_in_range(cls, outputs: Outputs) -> Outputs:
        if not (0 <= outputs.next_partners <= 1000 and 0 <= outputs.reasons_above <= 1):
            raise ValueError("next_partners must be from 0 to 1000, and reasons_above from 0 to 1")
        return outputs

    @field_validator("capacity")
    @classmethod
    def _capacity_is_positive(cls, capacity: Capacity) -> Capacity:
        if min(capacity.entities, capacity.pairs) < 1:
            raise ValueError("entities and pairs must be at least 1")
        return capacity


def reveal(secret: SecretStr | None) -> str | None:
    return None if secret is None else secret.get_secret_value()


def load_settings(path: str | Path | None = None, overrides: Mapping[str, Any] | None = None) -> Settings:
    """Read the file, then the variables, then `overrides` (dotted keys; None means not given). The last wins.

    The file is `path`, else the one that GRAPHTIDE_CONFIG names, else ./graphtide.toml if there is one.
    """
    path = path or os.environ.get(FILE_VARIABLE) or (DEFAULT_FILE if DEFAULT_FILE.exists() else None)
    tree = _read_file(Path(path)) if path else {}
    sources = {}
    for key, value, source in [*_variables(), *_given(overrides or {})]:
        _put(tree, key, value)
        sources[key] = source
    try:
        return Settings.model_validate(tree)
    except ValidationError as error:
        problems = [_describe(problem, sources, path) for problem in error.errors()]
        raise SettingsError("Bad configuration:\n  " + "\n  ".join(problems)) from None


def _read_file(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise SettingsError(f"Cannot read the configuration {path}: {error}") from None


def _variables() -> list[tuple[str, Any, str]]:
    """GRAPHTIDE_KAFKA__BOOTSTRAP sets kafka.bootstrap. An empty variable counts as unset."""
    return [
        (name.removeprefix(VARIABLE_PREFIX).lower().replace("__", "."), value, name)
        for name, value in sorted(os.environ.items())
        if name.startswith(VARIABLE_PREFIX) and name != FILE_VARIABLE and value
    ]


def _given(overrides: Mapping[str, Any]) -> list[tuple[str, Any, str]]:
    return [(key, value, "an option") for key, value in overrides.items() if value is not None]


def _put(tree: dict[str, Any], key: str, value: Any) -> None:
    *sections, name = key.split(".")
    for section in sections:
        tree = tree.setdefault(section, {})
        if not isinstance(tree, dict):
            raise SettingsError(f"Bad configuration: {section} is set as a value, but {key} needs a section")
    tree[name] = value


def _describe(problem: Mapping[str, Any], sources: dict[str, str], path: str | Path | None) -> str:
    key = ".".join(map(str, problem["loc"]))
    places = [source for name, source in sources.items() if f"{name}.".startswith(f"{key}.")]
    unknown = problem["type"] in ("extra_forbidden", "unexpected_keyword_argument")
    message = _unknown_key(key, places) if unknown else problem["msg"].removeprefix("Value error, ")
    return f"{key} (from {', '.join(places) or path}): {message}"


def known_keys() -> list[str]:
    known = []
    for name, value in Settings().model_dump().items():
        known += [f"{name}.{inner}" for inner in value] if isinstance(value, dict) else [name]
    return known


def _unknown_key(key: str, places: list[str]) -> str:
    close = get_close_matches(key, known_keys(), n=1)
    if close and any(place.startswith(VARIABLE_PREFIX) for place in places):
        close = [VARIABLE_PREFIX + close[0].upper().replace(".", "__")]
    return f"no such setting; did you mean {close[0]}?" if close else "no such setting"
