"""The record of what was erased. It holds hashes, and never an id."""

import hashlib
import secrets
import time
from collections.abc import Callable, Iterable

import sqlalchemy as sql
from pydantic import BaseModel

from graphtide.state.ownership import digests
from graphtide.store.database import Database
from graphtide.store.tables import erasures
from graphtide.tables.arrow import SEPARATOR
from graphtide_schemas.kinds import MICROSECONDS, Entity


class Erasure(BaseModel, frozen=True):
    number: int  # from 1, in each pipeline
    time: int  # microseconds since 1970
    ends: dict[
        str, list[int]
    ]  # by input topic's id, then partition: the offset after what had been published
    digests: frozenset[int]  # the short hashes by which state is searched
    salt: str
    hashes: frozenset[str]  # these tell an erased entity from another with its digest

    def names(self, entity: Entity) -> bool:
        return _salted_hash(self.salt, entity) in self.hashes

    def among(self, hashed_to: Callable[[int], list[Entity]]) -> list[tuple[int, Entity]]:
        """Its entities that `hashed_to` knows, each with its digest."""
        return [
            (digest, each)
            for digest in sorted(self.digests)
            for each in hashed_to(digest)
            if self.names(each)
        ]


class Erasures:
    def __init__(self, database: Database, pipeline: str) -> None:
        self._database = database
        self._pipeline = pipeline

    def add(self, entities: Iterable[Entity], ends: dict[str, list[int]]) -> Erasure:
        entities = list(entities)
        salt = secrets.token_hex(16)
        with self._database.alone() as connection:
            latest = sql.select(sql.func.max(erasures.c.number)).filter_by(pipeline=self._pipeline)
            erasure = Erasure(
                number=(connection.scalar(latest) or 0) + 1,
                time=int(time.time() * MICROSECONDS),
                ends=ends,
                digests=frozenset(digests([SEPARATOR.join(entity) for entity in entities]).tolist()),
                salt=salt,
                hashes=frozenset(_salted_hash(salt, entity) for entity in entities),
            )
            row = {
                "number": erasure.number,
                "finished": False,
                "description": erasure.model_dump(mode="json"),
            }
            connection.execute(erasures.insert().values(pipeline=self._pipeline, **row))
        return erasure

    def after(self, number: int) -> list[Erasure]:
        return self._read(erasures.c.number > number)

    def unfinished(self) -> list[Erasure]:
        return self._read(sql.not_(erasures.c.finished))

    def finish(self, up_to: int) -> None:
        """Note that no snapshot holds their entities any more."""
        done = erasures.update().filter_by(pipeline=self._pipeline).where(erasures.c.number <= up_to)
        with self._database.alone() as connection:
            connection.execute(done.values(finished=True))

    def _read(self, condition: sql.ColumnElement[bool]) -> list[Erasure]:
        query = sql.select(erasures.c.description).filter_by(pipeline=self._pipeline).where(condition)
        with self._database.reading() as connection:
            return list(map(Erasure.model_validate, connection.scalars(query.order_by(erasures.c.number))))


def _salted_hash(salt: str, entity: Entity) -> str:
    return hashlib.sha256(SEPARATOR.join([salt, *entity]).encode()).hexdigest()
