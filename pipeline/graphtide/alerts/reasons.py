"""An alert's strongest evidence in plain words: the role, the value, the count and the window."""

import math
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from graphtide.alerts import columns
from graphtide.alerts.columns import ALL_TIME, EVENTS, KINDS_OF_EVIDENCE, NOVEL, ODD, WINDOW_SECONDS
from graphtide.alerts.counting import Counted
from graphtide.alerts.scoring import Scores, Surprises
from graphtide.events.assessment import IS_EDGE_KIND, Assessment
from graphtide.events.stream import empty_lists
from graphtide.features.attributes import SORTS, Encoding, Field
from graphtide.features.words import duration, rounded
from graphtide.state.admission import Admitted
from graphtide_schemas.columns import lists

_MOST_REASONS = 3
_LEAST_SHARE = 0.5  # of the main reason's rarity, or of _RARE
_RARE = math.log(10_000)
_MOST_PIECES = 12
_SAME_TOPIC = {columns.VOLUME: columns.BURST, columns.ODD_FAN_OUT: columns.FAN_OUT}
_YEAR = 365 * 86_400
_WINDOWS = ("2 min", "1 h", "1 day", "10 days")
_LONGEST_VALUE = 80
_ODD_ENOUGH = math.log(4)
_JUDGED_ENOUGH = 10  # times as rare as it would be without verdicts
# The names of booleans that say how an attempt ended, and the value that means failure.
_FAILURES = dict.fromkeys(("success", "successful", "succeeded", "ok"), False) | dict.fromkeys(
    ("failed", "failure"), True
)


class Findings(NamedTuple):
    """All that is known of a batch's scores."""

    admitted: Admitted
    participants: pa.StructArray  # of all its rows
    counted: Counted
    surprises: Surprises
    scores: Scores
    assessment: Assessment | None  # None if this shard owns none of its events


def explain(findings: Findings, encoding: Encoding, above: float) -> pa.Array:
    """A list of reasons for each score, which is empty below `above`."""
    anomaly = findings.scores.anomaly
    alerts = (anomaly >= above).nonzero()[0]
    if not len(alerts):
        return empty_lists("reasons", len(anomaly))
    events = findings.admitted.events.owned.nonzero()[0][alerts].tolist()
    fields = [field for field in encoding.fields for _ in field.center]
    reasons = [_Alert(findings, fields, event).reasons() for event in events]
    counts = np.zeros(len(anomaly), np.int32)
    counts[alerts] = [len(each) for each in reasons]
    return lists(counts, pa.array([reason for each in reasons for reason in each], pa.string()))


class _Alert:
    def __init__(self, findings: Findings, fields: list[Field], event: int) -> None:
        self._findings = findings
        self._counted = findings.counted
        self._fields = fields  # by attribute column
        self._event = event
        self._index = int(findings.surprises.row[event])
        self._first, self._end = findings.admitted.events.offsets[event : event + 2].tolist()

    def reasons(self) -> list[str]:
        """One on each topic: what an entity has been doing, then the strongest first."""
        scores = self._findings.scores
        rarities = scores.rarities[self._first : self._end].ravel()
        order = np.argsort(-rarities, kind="stable")[:_MOST_PIECES]
        found: dict[int, str] = {}
        least = 0.0
        for place, rarity in zip(order.tolist(), rarities[order].tolist(), strict=True):
            offset, kind = divmod(place, KINDS_OF_EVIDENCE)
            topic = _SAME_TOPIC.get(kind, kind)
            if rarity <= least or len(found) == _MOST_REASONS:
                break
            if topic not in found and (reason := self._reason(self._first + offset, topic)):
                found[topic] = reason
                least = least or _LEAST_SHARE * min(rarity, _RARE)
        reasons = [found.pop(topic) for topic in (columns.FAN_OUT, columns.BURST) if topic in found]
        reasons += found.values()
        if 1 - scores.plain[self._index] > _JUDGED_ENOUGH * (1 - scores.anomaly[self._index]):
            reasons.insert(0, "verdicts on earlier events raise its score")
        return reasons[:_MOST_REASONS] or [self._timing()]

    def _subject(self) -> int:
        """The position of the entity that the alert is about."""
        members = self._findings.admitted.events.members[self._first : self._end].tolist()
        return self._first + members.index(members[0] + self._findings.scores.about[self._index])

    def _reason(self, position: int, kind: int) -> str | None:
        """None if its numbers would not convince."""
        is_anchor = position == self._first
        match kind:
            case columns.LIKELIHOOD:
                is_edge = IS_EDGE_KIND[self._findings.admitted.events.kind[self._event]]
                return self._timing() if is_anchor or is_edge else self._partner(position)
            case columns.ATTRIBUTES:
                return self._attribute()
            case columns.NOVELTY:
                return self._newcomer() if is_anchor else self._new_pair(position)
            case columns.ROLE:
                return self._new_role(position)
        # A flood shows in all who take part, and is best told of the one who brings it.
        tell = self._burst if kind == columns.BURST else self._fan_out
        return tell(self._subject()) or tell(position)

    def _role(self, position: int) -> str:
        member = self._findings.admitted.events.members[position]
        return _short(self._findings.participants.field("role")[member].as_py())

    def _who(self, position: int) -> str:
        member = self._findings.admitted.events.members[position]
        name = self._findings.participants.field("id")[member].as_py()
        return f"{self._role(position)} {_short(name)}".strip()

    def _timing(self) -> str:
        wait = math.exp(min(self._findings.surprises.timing[self._index], 30))
        often = f"once in {duration(wait)}" if wait < _YEAR else "less than once a year"
        return f"such an event of {self._who(self._first)} was expected {often}"

    def _partner(self, position: int) -> str | None:
        surprises = self._findings.surprises
        surprise = surprises.partners[surprises.offsets[self._index] + position - self._first - 1]
        odds = _odds(surprise)
        return odds and f"{self._who(position)} is an unlikely choice for {self._who(self._first)} {odds}"

    def _newcomer(self) -> str | None:
        events = int(self._counted.counts[self._first, EVENTS, ALL_TIME])
        if events == 1:
            return f"{self._who(self._first)} acts for the first time"
        return f"{self._who(self._first)} has acted only {events} times" if events < 10 else None

    def _new_pair(self, position: int) -> str | None:
        meetings = int(self._counted.meetings[position])
        one, other = map(self._who, sorted((position, int(self._counted.newest[position]))))
        if meetings == 1:
            return f"{one} and {other} meet for the first time"
        return f"{one} and {other} have met only {meetings} times" if meetings < 5 else None

    def _new_role(self, position: int) -> str | None:
        in_role = int(self._counted.in_role[position])
        events = int(self._counted.counts[position, EVENTS, ALL_TIME])
        if 10 * in_role > events:
            return None
        return f"{self._who(position)} has had that role in only {in_role:,} of its {events:,} events"

    def _burst(self, position: int) -> str | None:
        counts = self._counted.counts[position, EVENTS].tolist()
        count, window, usual = self._busiest(
            counts, self._counted.baseline[self._event] if position == self._first else counts[ALL_TIME]
        )
        return (
            f"{self._who(position)} had {count:,} events in {window}; usually {usual}" if count > 1 else None
        )

    def _fan_out(self, position: int) -> str | None:
        counts = self._counted.counts[position]
        verb = "met"
        count, window, usual = self._busiest(counts[NOVEL].tolist(), counts[NOVEL, ALL_TIME])
        oddness = float(self._counted.oddness[self._event])
        if oddness >= _ODD_ENOUGH:
            # In units of this event's own oddness, and never more than all its new counterparts.
            with_odd = np.minimum(counts[ODD] / oddness, counts[NOVEL]).tolist()
            odd = self._busiest(with_odd, with_odd[ALL_TIME])
            if 2 * odd[0] > count:
                count, window, usual = odd
                verb = self._odd_verb()
        if count < 2:
            return None
        role = self._role(int(self._counted.newest[position])) or "counterpart"
        plural = role if role.endswith("s") else f"{role}s"
        return f"{self._who(position)} {verb} {count:,} new {plural} in {window}; usually {usual}"

    def _odd_verb(self) -> str:
        name = self._fields[self._counted.oddest[self._event]].name
        value = self._value_of(name)
        if _FAILURES.get(name.lower()) is value:
            return "failed with"
        return f"had an unusual {_short(name)} ({_shown(value)}) with"

    def _busiest(self, counts: list[float], baseline: float) -> tuple[int, str, str]:
        """The count that most exceeds what came before, its window, and the usual count."""
        age = float(self._counted.age[self._event])
        best = (0.0, 0, 0.0)
        for window, seconds in enumerate(WINDOW_SECONDS):
            count = counts[window]
            covered = -seconds * math.expm1(-age / seconds)
            expected = baseline * covered / age
            strength = count * math.log(count / expected) - count + expected if count > expected > 0 else 0
            if strength > best[0]:
                best = (
                    strength,
                    window,
                    min(max(counts[ALL_TIME] - count, 0) * covered / max(age - covered, 1), expected),
                )
        strength, window, usual = best
        count = round(counts[window]) if strength else 0
        return count, _WINDOWS[window], "none" if usual < 0.5 else rounded(round(usual))

    def _attribute(self) -> str | None:
        assert self._findings.assessment is not None
        surprise = self._findings.assessment.mark_surprise[self._index]
        column = int(surprise.argmax())
        field = self._fields[column]
        value = self._value_of(field.name)
        name = _short(field.name)
        if field.sort in ("boolean", "text"):
            odds = _odds(surprise[column])
            return (
                odds and f"{name} is {_shown(value)}, which is unlikely for {self._who(self._first)} {odds}"
            )
        deviations = math.sqrt(2 * surprise[column])
        if deviations < 2:
            return None
        stated = name if field.sort == "vector" else f"{name} is {_shown(value)}, which"
        return f"{stated} is {rounded(deviations)} standard deviations from what was expected"

    def _value_of(self, name: str) -> Any:
        attributes = self._findings.admitted.event_batch["attributes"][self._event].values
        attribute = attributes[attributes.field("name").to_pylist().index(name)].as_py()
        return next(attribute[sort] for sort in SORTS if attribute[sort] is not None)


def _odds(surprise: float) -> str | None:
    return f"(1 in {rounded(math.exp(min(surprise, 30)))})" if surprise >= math.log(10) else None


def _short(text: str) -> str:
    return text if len(text) <= _LONGEST_VALUE else f"{text[: _LONGEST_VALUE - 1]}…"


def _shown(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list):
        return f"{len(value)} numbers"
    return _short(value) if isinstance(value, str) else f"{value:,.10g}"
