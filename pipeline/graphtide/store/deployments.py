"""What all of a pipeline's workers must agree on."""

from typing import Any, Literal

import sqlalchemy as sql
from pydantic import BaseModel, Field

from graphtide.config.ontology import Ontology
from graphtide.store.database import Database
from graphtide.store.tables import deployments, epochs, snapshots


class Emitted(BaseModel, frozen=True):
    """How far an earlier generation got, so that a later one repeats none of its output."""

    ontology: Ontology
    predicted: list[dict[int, list[int]]]  # by shard, then router: the next offset in each input topic
    routed: dict[int, list[int]]  # by router: likewise


class Resharding(BaseModel, frozen=True):
    """One try at it."""

    shards: int
    staging: int  # the new snapshots wait under this generation, which is negative and is this try's alone


class Handover(BaseModel, frozen=True):
    """Where a router goes on after a reshard, until it has committed offsets of its own."""

    offsets: list[int]  # in each input topic
    note: dict[str, Any]


class SourceLane(BaseModel, frozen=True):
    """A partition of a source, and where it is read. No other ever has its place, which stands for it."""

    topic: str
    topic_id: str
    partition: int
    router: int
    lane: int


class Deployment(BaseModel, frozen=True):
    """A generation is one set of shards with their inbox. A rebuild or a reshard starts the next."""

    format: Literal[1] = 1
    generation: int
    shards: int
    ontology: Ontology
    declared: Ontology | None = None  # the ontology without what models have added, if they have
    first_model: str  # the version that every shard's log starts from
    topic_ids: list[str]  # of the inputs: offsets mean nothing in a topic that was made again
    sources: list[SourceLane] = Field(default=[], exclude_if=lambda lanes: not lanes)  # oldest first
    earlier: list[Emitted] = []
    handovers: dict[int, Handover] = {}  # by router
    retired: bool = False  # a rebuild or a reshard has begun
    resharding: Resharding | None = None

    def source_lanes(self, router: int) -> list[SourceLane]:
        """Without those of a topic that has been made again since."""
        latest = {each.topic: each.topic_id for each in self.sources}
        return [
            each for each in self.sources if each.router == router and each.topic_id == latest[each.topic]
        ]

    def is_same_run(self, other: "Deployment") -> bool:
        """Whether at most the ontology and the sources differ."""
        names = ("generation", "retired", "resharding")
        return all(getattr(self, name) == getattr(other, name) for name in names)


class Deployments:
    def __init__(self, database: Database, pipeline: str) -> None:
        self._database = database
        self._pipeline = pipeline

    def current(self) -> Deployment | None:
        with self._database.reading() as connection:
            return self._read(connection)

    def replace(self, expected: Deployment | None, deployment: Deployment) -> bool:
        """False if someone else changed it first. The snapshots of earlier generations are deleted,
        and those that a reshard has staged become the new generation's."""
        with self._database.alone() as connection:
            if self._read(connection) != expected:
                return False
            connection.execute(deployments.delete().filter_by(pipeline=self._pipeline))
            description = deployment.model_dump(mode="json")
            connection.execute(deployments.insert().values(pipeline=self._pipeline, description=description))
            if expected and expected.resharding and deployment.generation > expected.generation:
                staged = snapshots.update().filter_by(
                    pipeline=self._pipeline, generation=expected.resharding.staging
                )
                connection.execute(staged.values(generation=deployment.generation))
            for table in (epochs, snapshots):
                outdated = table.c.generation < deployment.generation
                connection.execute(table.delete().filter_by(pipeline=self._pipeline).where(outdated))
            return True

    def _read(self, connection: sql.Connection) -> Deployment | None:
        found = connection.scalar(sql.select(deployments.c.description).filter_by(pipeline=self._pipeline))
        return None if found is None else Deployment.model_validate(found)
