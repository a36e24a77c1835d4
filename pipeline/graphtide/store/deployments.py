"""What all of a pipeline's workers must agree on."""

from typing import Literal

import sqlalchemy as sql
from pydantic import BaseModel

from graphtide.config.ontology import Ontology
from graphtide.store.database import Database
from graphtide.store.tables import deployments, epochs, snapshots


class Emitted(BaseModel, frozen=True):
    """How far an earlier generation got, so that a later one repeats none of its output."""

    ontology: Ontology
    predicted: list[dict[int, list[int]]]  # by shard, then router: the next offset in each input topic
    routed: dict[int, list[int]]  # by router: likewise


class Deployment(BaseModel, frozen=True):
    """A generation is one run of state over the input topics. `graphtide rebuild` starts the next."""

    format: Literal[1] = 1
    generation: int
    shards: int
    ontology: Ontology
    first_model: str  # the version that every shard's log starts from
    topic_ids: list[str]  # of the inputs: offsets mean nothing in a topic that was made again
    earlier: list[Emitted] = []
    retired: bool = False  # a rebuild has begun


class Deployments:
    def __init__(self, database: Database, pipeline: str) -> None:
        self._database = database
        self._pipeline = pipeline

    def current(self) -> Deployment | None:
        with self._database.reading() as connection:
            return self._read(connection)

    def replace(self, expected: Deployment | None, deployment: Deployment) -> bool:
        """False if someone else changed it first. The snapshots of earlier generations are deleted."""
        with self._database.alone() as connection:
            if self._read(connection) != expected:
                return False
            connection.execute(deployments.delete().filter_by(pipeline=self._pipeline))
            description = deployment.model_dump(mode="json")
            connection.execute(deployments.insert().values(pipeline=self._pipeline, description=description))
            for table in (epochs, snapshots):
                outdated = table.c.generation < deployment.generation
                connection.execute(table.delete().filter_by(pipeline=self._pipeline).where(outdated))
            return True

    def _read(self, connection: sql.Connection) -> Deployment | None:
        found = connection.scalar(sql.select(deployments.c.description).filter_by(pipeline=self._pipeline))
        return None if found is None else Deployment.model_validate(found)
