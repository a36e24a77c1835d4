"""What people do with cases: list them, read one, judge one, and erase an entity from them."""

from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple, cast

import sqlalchemy as sql

from graphtide.cases.grouping import CASE_ID, Group
from graphtide.store.case_rows import (
    CaseProgress,
    CaseRows,
    digest_in,
    editing,
    entity_hash,
    id_hash,
    reading,
)
from graphtide.store.database import Database
from graphtide.store.erasures import Erasure
from graphtide.store.tables import case_alerts, cases
from graphtide_schemas.cases import Alert, Case, CaseState
from graphtide_schemas.codec import decode
from graphtide_schemas.errors import GraphtideError
from graphtide_schemas.kinds import Entity
from graphtide_schemas.times import to_microseconds


class NoSuchCase(GraphtideError):
    def __init__(self, case_id: str) -> None:
        super().__init__(
            f"There is no case {case_id!r:.60}. It may have been erased, or be another pipeline's."
        )


@dataclass(frozen=True)
class CaseFilter:
    state: CaseState | None = None
    entity_id: str | None = None  # of any party to its alerts
    entity_type: str | None = None  # of that party
    since: datetime | None = None  # of its latest alert


class Page(NamedTuple):
    cases: list[Case]  # the most severe first
    totals: dict[CaseState, int]  # of all that fit the filter, whatever their state


class Cases:
    def __init__(self, database: Database, pipeline: str) -> None:
        self._database = database
        self._pipeline = pipeline

    def page(self, wanted: CaseFilter, size: int, skip: int = 0, with_alerts: bool = False) -> Page:
        """Without a state in the filter, the displaced are left out."""
        with reading(self._database, self._pipeline) as rows:
            conditions = _conditions(rows, wanted)
            counts = rows.select(cases.c.state).add_columns(sql.func.count()).group_by(cases.c.state)
            totals = {state: count for state, count in rows.connection.execute(counts.where(*conditions))}
            state = cases.c.state == wanted.state if wanted.state else cases.c.state != CaseState.DISPLACED
            query = rows.select(cases.c.content).where(*conditions, state)
            query = query.order_by(cases.c.severity.desc(), cases.c.case_id).offset(skip).limit(size)
            found = [cast(Case, decode(each)) for each in rows.connection.scalars(query).all()]
            return Page(
                list(map(rows.with_alerts, found)) if with_alerts else found,
                {each: totals.get(each, 0) for each in CaseState},
            )

    def get(self, case_id: str) -> Case:
        with reading(self._database, self._pipeline) as rows:
            return rows.with_alerts(_existing(rows, case_id).case)

    def first_logged(self, case_id: str) -> int | None:
        """When its first alert was written to Kafka, in milliseconds since 1970."""
        with reading(self._database, self._pipeline) as rows:
            query = rows.select(case_alerts.c.logged).where(case_alerts.c.case_id == case_id)
            return rows.connection.scalar(query.order_by(case_alerts.c.number).limit(1))

    def latest_alerts(self, most: int, party: Entity | None = None) -> list[Alert]:
        """Among those that are kept, the newest first."""
        with reading(self._database, self._pipeline) as rows:
            query = rows.select(case_alerts.c.content).order_by(case_alerts.c.number.desc()).limit(most)
            if party:
                query = query.where(case_alerts.c.parties.contains(entity_hash(party)))
            return [cast(Alert, decode(each)) for each in rows.connection.scalars(query)]

    def note_verdict(self, judged: Case, verdict: str | None) -> None:
        """On the case as it was when it was judged."""
        with editing(self._database, self._pipeline) as (rows, progress):
            group = _existing(rows, judged.case_id)
            group.case.verdict = verdict
            group.case.judged_count = judged.alert_count if verdict else 0
            rows.save([group], progress)

    def erase(self, erasure: Erasure) -> None:
        """Its entities' own cases go, and from others' the alerts that name them. Counts stay."""
        with editing(self._database, self._pipeline) as (rows, progress):
            query = rows.select(case_alerts.c.case_id, case_alerts.c.parties)
            suspects = {
                case_id
                for case_id, parties in rows.connection.execute(query)
                if not erasure.digests.isdisjoint(map(digest_in, parties.split()))
            }
            for case_id in sorted(suspects):
                _erase_from(rows, progress, cast(Group, rows.group(case_id)), erasure)


def _erase_from(rows: CaseRows, progress: CaseProgress, group: Group, erasure: Erasure) -> None:
    query = rows.select(case_alerts.c.number, case_alerts.c.content).filter_by(case_id=group.case.case_id)
    naming = [
        number
        for number, content in rows.connection.execute(query)
        if any(map(erasure.names, cast(Alert, decode(content)).parties))
    ]
    rows.delete(case_alerts, case_alerts.c.number.in_(naming))
    left = rows.with_alerts(group.case).alerts
    if erasure.names(group.case.entity) or not left:
        rows.delete(cases, cases.c.case_id == group.case.case_id)
    else:
        group.case.strongest = max(left, key=lambda each: each.severity)
        rows.save([group], progress)


def _existing(rows: CaseRows, case_id: str) -> Group:
    group = rows.group(case_id) if CASE_ID.fullmatch(case_id) else None
    if group is None or not group.is_announced:
        raise NoSuchCase(case_id)
    return group


def _conditions(rows: CaseRows, wanted: CaseFilter) -> list[sql.ColumnElement[bool]]:
    conditions: list[sql.ColumnElement[bool]] = [cases.c.is_announced]
    if wanted.since:
        conditions.append(cases.c.last >= to_microseconds(wanted.since))
    if wanted.entity_id:
        party = id_hash(wanted.entity_id)
        if wanted.entity_type:
            party = entity_hash(Entity(wanted.entity_type, wanted.entity_id))
        naming = rows.select(case_alerts.c.case_id).where(case_alerts.c.parties.contains(party))
        conditions.append(cases.c.case_id.in_(naming))
    return conditions
