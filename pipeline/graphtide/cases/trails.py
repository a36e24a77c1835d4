"""Where each case has got to: the parties of its latest alert. They are held as hashes."""

import hashlib
from collections.abc import Iterator
from typing import NamedTuple

from graphtide_schemas.cases import Alert, Case
from graphtide_schemas.kinds import Entity

_PARTIES_FOLLOWED = 8


class Sighting(NamedTuple):
    """An entity's part in the last alert that named it."""

    case_id: str
    alert_count: int  # the case's, with that alert
    role: str
    is_reached: bool  # that alert was a step along a path, and about this entity

    def is_latest_of(self, case: Case) -> bool:
        return self.alert_count == case.alert_count


class Part(NamedTuple):
    party: str
    role: str
    is_subject: bool

    def follows(self, earlier: Sighting) -> bool:
        """Another role, as when a host that was logged in to logs in; or the last step's subject again."""
        return (self.is_subject and earlier.is_reached) or self.role != earlier.role


def parts_in(alert: Alert) -> Iterator[Part]:
    for role, entity_type, entity_id in alert.entities[:_PARTIES_FOLLOWED]:
        yield Part(_hash(entity_type, entity_id), _hash(role), Entity(entity_type, entity_id) == alert.about)


def _hash(*names: str) -> str:
    return hashlib.sha256(repr(names).encode()).hexdigest()[:16]
