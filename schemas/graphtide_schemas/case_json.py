"""Cases and alerts as JSON, the same for the command line and the dashboard."""

from dataclasses import fields
from typing import Any

from graphtide_schemas.cases import Alert, Case


def alert_json(alert: Alert) -> dict[str, Any]:
    return _fields(alert) | {
        "time": alert.time.isoformat(),
        "kind": alert.kind.name.lower(),
        "entities": [each._asdict() for each in alert.entities],
        "about": alert.about._asdict(),
    }


def case_json(case: Case) -> dict[str, Any]:
    return _fields(case) | {
        "entity": case.entity._asdict(),
        "first": case.first.isoformat(),
        "last": case.last.isoformat(),
        "strongest": alert_json(case.strongest),
        "alerts": list(map(alert_json, case.alerts)),
        "state": case.state.value,
    }


def _fields(record: Alert | Case) -> dict[str, Any]:
    return {field.name: getattr(record, field.name) for field in fields(record)}
