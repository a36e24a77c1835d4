"""Between cases and their rows. Every change goes through `editing`, so changes happen one at a time."""

import hashlib
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from typing import Any, cast

import sqlalchemy as sql
from pydantic import BaseModel, Field

from graphtide.cases.grouping import Group
from graphtide.cases.trails import Sighting
from graphtide.state.ownership import digests
from graphtide.store.database import Database
from graphtide.store.tables import case_alerts, case_progress, case_trails, cases
from graphtide.tables.arrow import SEPARATOR
from graphtide_schemas.cases import Alert, Case
from graphtide_schemas.codec import decode, encode
from graphtide_schemas.kinds import Entity
from graphtide_schemas.times import to_microseconds

_VALUES_IN_A_STATEMENT = 900


class CaseProgress(BaseModel):
    run: str = Field(default_factory=lambda: secrets.token_hex(8))  # tells this database from another
    topic_id: str = ""  # of the alerts topic
    position: int = 0  # in that topic
    alerts: int = 0  # how many have been grouped
    now: datetime | None = None  # as Casebook has it
    revision: int = 0  # counts the changes to cases
    announced: int = 0  # the cases topic has the changes up to this revision, and perhaps more


def id_hash(entity_id: str) -> str:
    """Ids may be long, or hold characters that a database refuses, so rows are found by hashes."""
    return hashlib.sha256(entity_id.encode()).hexdigest()[:16]


def entity_hash(entity: Entity) -> str:
    """It starts with the digest by which an erasure searches, and ends with the hash of the id alone."""
    return f"{digests([SEPARATOR.join(entity)])[0]}.{id_hash(entity.id)}"


def digest_in(hashed: str) -> int:
    return int(hashed.partition(".")[0])


class CaseRows:
    """One pipeline's, within one transaction."""

    def __init__(self, connection: sql.Connection, pipeline: str) -> None:
        self.connection = connection
        self.pipeline = pipeline

    def progress(self) -> CaseProgress:
        found = self.connection.scalar(self.select(case_progress.c.description))
        return CaseProgress.model_validate(found or {})

    def select(self, *columns: sql.Column) -> sql.Select:
        return sql.select(*columns).where(columns[0].table.c.pipeline == self.pipeline)

    def groups(self, *conditions: sql.ColumnElement[bool]) -> list[Group]:
        query = self.select(cases.c.content, cases.c.day, cases.c.is_open).where(*conditions)
        return [
            Group(cast(Case, decode(content)), day, is_open)
            for content, day, is_open in self.connection.execute(query)
        ]

    def group(self, case_id: str) -> Group | None:
        return next(iter(self.groups(cases.c.case_id == case_id)), None)

    def open_groups(self, entities: Iterable[Entity], case_ids: Iterable[str]) -> list[Group]:
        """Those about these entities, and those with these ids."""
        wanted = ((cases.c.entity, map(entity_hash, entities)), (cases.c.case_id, case_ids))
        return [
            each
            for column, values in wanted
            for some in _chunks(values)
            for each in self.groups(cases.c.is_open, column.in_(some))
        ]

    def sightings(self, parties: Iterable[str]) -> dict[str, Sighting]:
        query = self.select(case_trails.c.party, *(case_trails.c[name] for name in Sighting._fields))
        return {
            party: Sighting(*seen)
            for some in _chunks(parties)
            for party, *seen in self.connection.execute(query.where(case_trails.c.party.in_(some)))
        }

    def replace_sightings(
        self, outdated: Iterable[str], case_ids: Iterable[str], new: dict[str, Sighting]
    ) -> None:
        """In place of those of these parties, and of these cases."""
        for column, values in ((case_trails.c.party, outdated), (case_trails.c.case_id, case_ids)):
            for some in _chunks(values):
                self.delete(case_trails, column.in_(some))
        rows = [{"party": party, **seen._asdict()} for party, seen in new.items()]
        self.execute_many(case_trails.insert().values(pipeline=self.pipeline), rows)

    def with_alerts(self, case: Case) -> Case:
        query = self.select(case_alerts.c.content).where(case_alerts.c.case_id == case.case_id)
        contents = self.connection.scalars(query.order_by(case_alerts.c.number))
        return replace(case, alerts=tuple(cast(Alert, decode(each)) for each in contents))

    def save(self, groups: Iterable[Group], progress: CaseProgress) -> None:
        """Each that has changed gets the next revision."""
        by_id = {group.case.case_id: group for group in groups}
        known = self.select(cases.c.case_id, cases.c.content, cases.c.revision)
        stored = {
            row.case_id: row
            for some in _chunks(by_id)
            for row in self.connection.execute(known.where(cases.c.case_id.in_(some)))
        }
        new = []
        changed = []
        for case_id, group in by_id.items():
            row = _row(group)
            before = stored.get(case_id)
            is_same = before is not None and before.content == row["content"]
            progress.revision += not is_same
            row["revision"] = before.revision if before and is_same else progress.revision
            if before:
                changed.append(row | {"wanted": case_id})
            else:
                new.append(row | {"case_id": case_id})
        self.execute_many(cases.insert().values(pipeline=self.pipeline), new)
        update = cases.update().filter_by(pipeline=self.pipeline, case_id=sql.bindparam("wanted"))
        self.execute_many(update, changed)

    def delete(self, table: sql.Table, *conditions: sql.ColumnElement[bool]) -> None:
        self.connection.execute(table.delete().filter_by(pipeline=self.pipeline).where(*conditions))

    def execute_many(self, statement: sql.Executable, rows: list[dict[str, Any]]) -> None:
        if rows:
            self.connection.execute(statement, rows)


@contextmanager
def reading(database: Database, pipeline: str) -> Iterator[CaseRows]:
    with database.reading() as connection:
        yield CaseRows(connection, pipeline)


@contextmanager
def editing(database: Database, pipeline: str) -> Iterator[tuple[CaseRows, CaseProgress]]:
    """The progress is saved with the changes."""
    with database.alone() as connection:
        rows = CaseRows(connection, pipeline)
        progress = rows.progress()
        yield rows, progress
        description = {"description": progress.model_dump(mode="json")}
        if not connection.execute(case_progress.update().filter_by(pipeline=pipeline), description).rowcount:
            connection.execute(case_progress.insert().values(pipeline=pipeline), description)


def _row(group: Group) -> dict[str, Any]:
    case = group.case
    return {
        "entity": entity_hash(case.entity),
        "is_open": group.is_open,
        "day": group.day,
        "severity": case.severity,
        "last": to_microseconds(case.last),
        "state": case.state,
        "is_announced": group.is_announced,
        "content": encode(case),
    }


def _chunks(repeating: Iterable[str]) -> Iterator[list[str]]:
    values = list(set(repeating))
    for start in range(0, len(values), _VALUES_IN_A_STATEMENT):
        yield values[start : start + _VALUES_IN_A_STATEMENT]
