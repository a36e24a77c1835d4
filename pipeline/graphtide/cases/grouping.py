"""Groups alerts by entity and time, and keeps each day's cases within its budget.

It takes one alert at a time, so the cases do not depend on how the alerts were batched.
"""

import base64
import hashlib
import math
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from graphtide.cases.trails import Part, Sighting, parts_in
from graphtide.config.cases import CaseOptions
from graphtide_schemas.cases import Alert, Case
from graphtide_schemas.kinds import Entity
from graphtide_schemas.times import EPOCH

CASE_ID = re.compile(r"case-[a-z2-7]{12}")
FIRST_ALERTS_KEPT = 50
_SEVERITY_STEP = 0.25  # a later alert is kept if it takes its case past a multiple of this
_MARGIN = math.log10(2)  # to displace a case. Without it, two that grow side by side would take turns


@dataclass(slots=True)
class Group:
    """A case, or what will be one if it gets a place in a day's budget. Its `alerts` are kept apart."""

    case: Case
    day: int | None = None  # since 1970, on which it holds a place
    is_open: bool = True  # the latest of its entity's

    @property
    def is_announced(self) -> bool:
        return self.day is not None or self.case.displaced


class Casebook:
    """It needs only the sightings and the open groups of the alerts' parties, and asks for a day's cases."""

    def __init__(
        self,
        options: CaseOptions,
        open_groups: Iterable[Group],
        sightings: dict[str, Sighting],
        cases_of_day: Callable[[int], list[Group]],
        now: datetime | None,
    ) -> None:
        self.now = now  # the time of the latest alert that was neither late nor from the future
        self.changed: dict[str, Group] = {}
        self.grown: set[str] = set()  # the ids of the changed groups that have had an alert
        self._budget = options.per_day
        self._quiet = timedelta(hours=options.quiet_hours)
        self._open = {group.case.entity: group for group in open_groups}
        self._known = {group.case.case_id: group for group in self._open.values()}
        self._sightings = sightings
        self._cases_of_day = cases_of_day
        self._days: dict[int, list[Group]] = {}

    def add(self, alert: Alert, number: int) -> str | None:
        """`number` counts the alerts before it. Returns the id of its case, if that is to keep the alert."""
        time = self._time_of(alert)
        parts = list(parts_in(alert))
        group = self._group_for(alert, time)
        is_step = False
        if group is None:
            group = self._group_on_path(parts, time)
            is_step = group is not None
        if group := group or self._take_over_single(alert, parts, time):
            is_kept = _extend(group.case, alert, time)
        else:
            case_id = _case_id(alert.about, alert.event_id, number)
            group = self._known[case_id] = Group(
                Case(case_id, alert.about, time, time, alert.severity, 1, alert)
            )
            self._assign(group, alert.about)
            is_kept = True
        case = group.case
        self.changed[case.case_id] = group
        self.grown.add(case.case_id)
        for party, role, is_subject in parts:
            self._sightings[party] = Sighting(case.case_id, case.alert_count, role, is_step and is_subject)
        if group.day is None:
            self._compete(group, (time - EPOCH).days)
        return group.case.case_id if is_kept else None

    def trails(self) -> dict[str, Sighting]:
        """By party, the sightings in the latest alerts of the groups that have grown."""
        return {
            party: seen
            for party, seen in self._sightings.items()
            if seen.case_id in self.grown and seen.is_latest_of(self.changed[seen.case_id].case)
        }

    def _time_of(self, alert: Alert) -> datetime:
        """A producer's wrong clock must not split cases, or draw on the budgets of other days."""
        if "future" in alert.flags:
            return self.now or alert.time
        if "late" in alert.flags:
            return self.now if self.now and self.now - alert.time > self._quiet else alert.time
        self.now = alert.time
        return alert.time

    def _group_for(self, alert: Alert, time: datetime) -> Group | None:
        """Its own entity's, or another party's whose strongest alert involves its entity too.

        So a user and their workstation make one case, but a busy server's case does not swallow its clients'.
        """
        for party in alert.parties:
            group = self._open.get(party)
            if not (group and self._is_going_on(group, time)):
                continue
            if party == alert.about or alert.about in group.case.strongest.parties:
                return group
        return None

    def _group_on_path(self, parts: list[Part], time: datetime) -> Group | None:
        """One whose latest alert this follows from, so that an attack that moves on stays one case."""
        return next((group for part, seen, group in self._sighted(parts, time) if part.follows(seen)), None)

    def _take_over_single(self, alert: Alert, parts: list[Part], time: datetime) -> Group | None:
        """One alert cannot tell which of its parties is the cause. A second, about another of them, can."""
        for part, _, group in self._sighted(parts, time):
            if part.is_subject and group.case.alert_count == 1 and group.case.verdict is None:
                del self._open[group.case.entity]
                self._assign(group, alert.about)
                return group
        return None

    def _sighted(self, parts: list[Part], time: datetime) -> Iterator[tuple[Part, Sighting, Group]]:
        """The parties that are in the latest alert of a group that is going on."""
        for part in parts:
            seen = self._sightings.get(part.party)
            group = self._known.get(seen.case_id) if seen else None
            if seen and group and seen.is_latest_of(group.case) and self._is_going_on(group, time):
                yield part, seen, group

    def _is_going_on(self, group: Group, time: datetime) -> bool:
        return group.is_open and max(group.case.first - time, time - group.case.last) <= self._quiet

    def _assign(self, group: Group, entity: Entity) -> None:
        if earlier := self._open.get(entity):
            earlier.is_open = False
            self.changed[earlier.case.case_id] = earlier
        group.case.entity = entity
        self._open[entity] = group

    def _compete(self, group: Group, day: int) -> None:
        if day not in self._days:
            stored = self._cases_of_day(day)
            self._days[day] = [self._known.setdefault(each.case.case_id, each) for each in stored]
        places = self._days[day]
        if len(places) >= self._budget:
            unjudged = (each for each in places if each.case.verdict is None)
            weakest = min(unjudged, key=lambda each: (each.case.severity, each.case.case_id), default=None)
            if weakest is None or group.case.severity < weakest.case.severity + _MARGIN:
                return
            places.remove(weakest)
            weakest.day = None
            weakest.case.displaced = True
            self.changed[weakest.case.case_id] = weakest
        places.append(group)
        group.day = day
        group.case.displaced = False


def _extend(case: Case, alert: Alert, time: datetime) -> bool:
    """Returns whether the alert is to be kept.

    Rarities are added, not multiplied, since a case's alerts are far from independent.
    """
    before = case.severity
    case.severity = math.log10(10**before + 10**alert.severity)
    case.alert_count += 1
    case.first = min(case.first, time)
    case.last = max(case.last, time)
    has_risen = case.severity // _SEVERITY_STEP > before // _SEVERITY_STEP
    is_kept = case.alert_count <= FIRST_ALERTS_KEPT or has_risen
    if is_kept and alert.severity > case.strongest.severity:
        case.strongest = alert
    return is_kept


def _case_id(entity: Entity, event_id: str, number: int) -> str:
    digest = hashlib.sha256(repr((*entity, event_id, number)).encode()).digest()
    return f"case-{base64.b32encode(digest)[:12].decode().lower()}"
