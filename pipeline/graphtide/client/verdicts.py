"""An analyst's verdict on an event, as the label that carries it."""

from graphtide_schemas.formats import BadRecord
from graphtide_schemas.kinds import Entity
from graphtide_schemas.records import Label
from graphtide_schemas.times import Time
from graphtide_schemas.verdicts import ATTACK, BENIGN, EVENT_TYPE, VERDICT_TARGET


def verdict_label(event_id: str, verdict: str | None, time: Time | None = None) -> Label:
    """It counts from `time`, or from now. A verdict of None withdraws an earlier one."""
    if verdict not in (ATTACK, BENIGN, None):
        raise BadRecord(f"a verdict is {ATTACK!r}, {BENIGN!r}, or None to withdraw one, not {verdict!r:.60}")
    label = Label(Entity(EVENT_TYPE, event_id), VERDICT_TARGET, verdict)
    if time is not None:
        label.time = time
    return label
