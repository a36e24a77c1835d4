"""Files alerts under cases. The database is all its state, so any process can go on where another stopped."""

from collections.abc import Sequence
from typing import NamedTuple, cast

from graphtide.cases.grouping import Casebook
from graphtide.cases.trails import parts_in
from graphtide.config.cases import CaseOptions
from graphtide.store.case_rows import CaseProgress, editing, entity_hash, reading
from graphtide.store.database import Database
from graphtide.store.tables import case_alerts, cases
from graphtide_schemas.cases import Alert, Case
from graphtide_schemas.codec import decode, encode

CASES_KEPT = 10_000  # and as many groups that have no place in a budget


class Logged(NamedTuple):
    """An alert on its topic."""

    alert: Alert
    offset: int
    timestamp: int = 0  # in milliseconds since 1970


class CaseFiling:
    def __init__(self, database: Database, pipeline: str, options: CaseOptions) -> None:
        self._database = database
        self._pipeline = pipeline
        self._options = options

    def progress(self) -> CaseProgress:
        with reading(self._database, self._pipeline) as rows:
            return rows.progress()

    def file(self, logged: Sequence[Logged], end: int, topic_id: str = "") -> None:
        """The alerts before the offset `end`. Those that were filed already are passed over."""
        with editing(self._database, self._pipeline) as (rows, progress):
            start = progress.position if progress.topic_id == topic_id else 0
            new = [each for each in logged if each.offset >= start]
            parties = {part.party for each in new for part in parts_in(each.alert)}
            sightings = rows.sightings(parties)
            open_groups = rows.open_groups(
                {party for each in new for party in each.alert.parties},
                {seen.case_id for seen in sightings.values()},
            )
            book = Casebook(
                self._options,
                open_groups,
                sightings,
                lambda day: rows.groups(cases.c.day == day),
                progress.now,
            )
            kept = [
                {
                    "number": number,
                    "case_id": case_id,
                    "logged": timestamp,
                    "parties": " ".join(map(entity_hash, alert.parties)),
                    "content": encode(alert),
                }
                for number, (alert, _, timestamp) in enumerate(new, progress.alerts)
                if (case_id := book.add(alert, number))
            ]
            rows.save(book.changed.values(), progress)
            rows.replace_sightings(parties, book.grown, book.trails())
            rows.execute_many(case_alerts.insert().values(pipeline=self._pipeline), kept)
            progress.topic_id = topic_id
            progress.position = max(start, end)
            progress.alerts += len(new)
            progress.now = book.now

    def changed_since(self, revision: int, most: int) -> tuple[list[Case], int]:
        """The cases to announce, in the order of their changes, and the revision that they lead up to."""
        with reading(self._database, self._pipeline) as rows:
            query = rows.select(cases.c.content, cases.c.revision).order_by(cases.c.revision).limit(most)
            query = query.where(cases.c.revision > revision, cases.c.is_announced)
            found = rows.connection.execute(query).all()
            changed = [rows.with_alerts(cast(Case, decode(row.content))) for row in found]
            return changed, found[-1].revision if len(found) == most else rows.progress().revision

    def note_announced(self, revision: int) -> None:
        """Of what has been announced, the longest unchanged then go, beyond the cap."""
        with editing(self._database, self._pipeline) as (rows, progress):
            progress.announced = max(progress.announced, revision)
            for kind in (cases.c.day.is_(None), cases.c.day.is_not(None)):
                latest_first = rows.select(cases.c.revision).where(kind).order_by(cases.c.revision.desc())
                if newest_to_go := rows.connection.scalar(latest_first.offset(CASES_KEPT).limit(1)):
                    rows.delete(cases, kind, cases.c.revision <= min(newest_to_go, progress.announced))
