"""Alerts and cases as Avro values of bounded size. What had to be cut says so."""

from dataclasses import replace
from typing import cast

import pyarrow as pa

from graphtide_schemas.cases import Alert, Case
from graphtide_schemas.codec import decode, encode
from graphtide_schemas.columnar import write_columns
from graphtide_schemas.event_columns import with_kind_names
from graphtide_schemas.formats import ALERT, SINGLE_OBJECT, Framing

ALERT_BYTES = 8192  # or, with the longest ids that a record may have, 17 KB
_TEXT_CHARACTERS = 200


def encode_alerts(alerts: pa.RecordBatch, framing: Framing = SINGLE_OBJECT) -> list[bytes]:
    """A value for each row that `alerts_among` gave."""
    values = write_columns(ALERT, with_kind_names(alerts), framing.header(ALERT))
    return [
        value if len(value) <= ALERT_BYTES else encode(_cut(cast(Alert, decode(value, framing))), framing)
        for value in values
    ]


def fit_case(case: Case, framing: Framing, limit: int) -> bytes:
    """Without its later alerts, if the topic would not take them all."""
    while len(value := encode(case, framing)) + len(case.case_id) > limit and case.alerts:
        case = replace(case, alerts=case.alerts[: len(case.alerts) // 2])
    return value


def _cut(alert: Alert) -> Alert:
    """Vectors and the ends of long texts go first, and then the end of the longest list, until it fits."""
    everyone = alert.entities
    alert.flags = (*alert.flags, "truncated")
    alert.attributes = {
        name: value[:_TEXT_CHARACTERS] if isinstance(value, str) else value
        for name, value in alert.attributes.items()
        if not isinstance(value, list)
    }
    while len(encode(alert)) > ALERT_BYTES:
        if len(alert.attributes) >= len(alert.entities):
            alert.attributes = dict(list(alert.attributes.items())[: len(alert.attributes) // 2])
        elif len(alert.entities) > 1:
            alert.entities = alert.entities[: len(alert.entities) // 2]
        elif alert.reasons:
            alert.reasons = alert.reasons[:-1]
        else:
            break
    # An erasure finds an alert by its parties, so it must name no one else.
    gone = {each.id for each in everyone} - {each.id for each in alert.parties}
    alert.reasons = tuple(each for each in alert.reasons if not any(name in each for name in gone))
    return alert
