"""The one configuration: its sections, and how to load it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, FilePath, PositiveFloat, PositiveInt, SecretStr, ValidationInfo, field_validator

from graphtide.config import sources
from graphtide.config.beliefs import BeliefOptions
from graphtide.config.cases import CaseOptions
from graphtide.config.kafka import KafkaSettings as KafkaSettings
from graphtide.config.options import Capacity, Outputs
from graphtide.config.section import Section
from graphtide.config.section import SettingsError as SettingsError
from graphtide.config.section import reveal as reveal
from graphtide.config.source_topics import SourceSettings
from graphtide.config.spans import seconds
from graphtide_schemas.errors import GraphtideError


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
    def alerts(self) -> str:
        return self.named("alerts")

    @property
    def cases(self) -> str:
        return self.named("cases")

    @property
    def inputs(self) -> tuple[str, ...]:
        return (self.graph_events, self.interactions, self.labels, self.queries)

    @property
    def outputs(self) -> tuple[str, ...]:
        return (self.predictions, self.dead_letters, self.alerts, self.cases)


class RegistrySettings(Section):
    """A Confluent-compatible schema registry. Without `url`, records use Avro's single-object encoding."""

    url: str | None = Field(default=None, pattern=r"^https?://[^@]+$")  # a login goes below, as a secret
    username: str | None = None
    password: SecretStr | None = None
    ca_file: FilePath | None = None
    patience_seconds: PositiveFloat = 30  # how long one look-up is retried


class WebSettings(Section):
    """Health checks, metrics, the dashboard and the HTTP API."""

    host: str = "127.0.0.1"
    port: int = Field(default=6066, ge=0, le=65535)
    token: SecretStr | None = None
    # Where the other workers reach this one. None: `host` or, if that is every address, this machine's own.
    advertise: str | None = Field(default=None, pattern=r"^https?://[^@/?#\s]+$")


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
    cases: CaseOptions = CaseOptions()
    sources: tuple[SourceSettings, ...] = ()

    @field_validator("sources")
    @classmethod
    def _sources_are_others_topics(cls, given: tuple[SourceSettings, ...], info: ValidationInfo) -> Any:
        names = [source.topic for source in given]
        topics = info.data.get("topics", TopicSettings())
        own = (*topics.inputs, *topics.outputs)
        for name in names:
            if names.count(name) > 1:
                raise ValueError(f"{name} is listed twice")
            if name in own or name.startswith(topics.named("inbox-")):
                raise ValueError(f"{name} is one of graphtide's own topics")
        return given

    @field_validator("outputs")
    @classmethod
    def _outputs_in_range(cls, outputs: Outputs) -> Outputs:
        if not (0 <= outputs.next_partners <= 1000 and 0 <= outputs.reasons_above <= 1):
            raise ValueError("next_partners must be from 0 to 1000, and reasons_above from 0 to 1")
        if not 0 <= outputs.risk_reasons_above <= 1:
            raise ValueError("risk_reasons_above must be from 0 to 1")
        return outputs

    @field_validator("capacity")
    @classmethod
    def _capacity_is_positive(cls, capacity: Capacity) -> Capacity:
        try:
            seconds(capacity.label_horizon)
        except GraphtideError as error:
            raise ValueError(f"label_horizon: {error}") from None
        if min(capacity.entities, capacity.pairs, capacity.evidence) < 1:
            raise ValueError("entities, pairs and evidence must be at least 1")
        return capacity


def load_settings(path: str | Path | None = None, overrides: Mapping[str, Any] | None = None) -> Settings:
    """Read the file, then the variables, then `overrides` (dotted keys; None means not given). The last wins.

    The file is `path`, else the one that GRAPHTIDE_CONFIG names, else ./graphtide.toml if there is one.
    """
    options = {key: value for key, value in (overrides or {}).items() if value is not None}
    return sources.load(Settings, path, options)


def known_keys() -> list[str]:
    return sources.keys_of(Settings)
