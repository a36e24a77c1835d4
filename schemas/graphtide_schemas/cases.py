"""Alerts, and the cases into which they are grouped."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from graphtide_schemas.kinds import Entity, Kind
from graphtide_schemas.queries import Value
from graphtide_schemas.records import Participant


@dataclass(slots=True)
class Alert:
    """An event with a high anomaly or risk."""

    event_id: str
    time: datetime
    kind: Kind
    relation: str
    entities: tuple[Participant, ...]
    attributes: dict[str, Value]
    about: Entity
    severity: float  # 3 at an anomaly of 0.999 or a risk of 0.5, and 1 more for ten times as rare
    anomaly: float
    risk: float | None = None
    reasons: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()

    @property
    def parties(self) -> list[Entity]:
        """The entity that it is about, and then the other participants."""
        return list(dict.fromkeys([self.about, *(Entity(each.type, each.id) for each in self.entities)]))


class CaseState(StrEnum):
    OPEN = "open"  # not judged, or it has had alerts since
    ATTACK = "attack"
    BENIGN = "benign"
    DISPLACED = "displaced"


@dataclass(slots=True)
class Case:
    """Alerts about one entity, close in time."""

    case_id: str
    entity: Entity
    first: datetime
    last: datetime
    severity: float
    alert_count: int
    strongest: Alert
    alerts: tuple[Alert, ...] = ()  # the first ones, and those that later raised its severity
    verdict: str | None = None
    judged_count: int = 0  # how many alerts it had had at its verdict
    displaced: bool = False  # from the day's budget

    @property
    def state(self) -> CaseState:
        if self.verdict and self.judged_count >= self.alert_count:
            return CaseState(self.verdict)
        return CaseState.DISPLACED if self.displaced else CaseState.OPEN
