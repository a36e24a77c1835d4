"""A few of the predictions as they arrive, at a pace that a person can read."""

import time
from typing import Any

import numpy as np
import pyarrow as pa

from graphtide_schemas.kinds import Kind
from graphtide_schemas.records import to_datetime
from graphtide_workers.cli.subscribe import entity_name
from graphtide_workers.cli.terminal import plain
from graphtide_workers.monitoring.activity import ALERT_THRESHOLD

PAUSE_SECONDS = 0.4
NAMES_SHOWN = 3


class Highlights:
    def __init__(self) -> None:
        self._next = 0.0

    def show(self, predictions: pa.RecordBatch, done: int, total: int) -> None:
        """The batch's most anomalous event if that is an alert, and else the one that says most."""
        if time.monotonic() < self._next and done < total:
            return
        self._next = time.monotonic() + PAUSE_SECONDS
        anomalies = predictions["anomaly"].to_numpy()
        richness = sum(predictions[name].value_lengths().to_numpy() for name in ("next_partners", "beliefs"))
        row = int(np.argmax(anomalies if anomalies.max() >= ALERT_THRESHOLD else richness))
        first, *details = _lines(predictions.slice(row, 1).to_pylist()[0])
        print(
            f"{done / total:4.0%}  {plain(first)}",
            *(f"{'':8}{plain(each)}" for each in details),
            sep="\n",
            flush=True,
        )


def _lines(row: dict[str, Any]) -> list[str]:
    kind = Kind(row["kind"])
    event = row["relation"] if kind == Kind.INTERACTION and row["relation"] else kind.name.lower()
    more = ", ..." * (len(row["entities"]) > NAMES_SHOWN)
    names = ", ".join(map(_name, row["entities"][:NAMES_SHOWN]))
    lines = [f"{to_datetime(row['time']):%Y-%m-%d %H:%M:%S}  {event}: {names}{more}"]
    if row["anomaly"] >= ALERT_THRESHOLD:
        lines.append(f"ALERT   {row['anomaly']:.5f}: {'; '.join(row['reasons'])}")
    if row["next_partners"]:
        partners = ", ".join(f"{_name(each)} {each['probability']:.0%}" for each in row["next_partners"][:2])
        wait = f"; in about {_span(row['next_time']['median'])}" if row["next_time"] else ""
        lines.append(f"next    {partners}{wait}")
    for belief in row["beliefs"][:NAMES_SHOWN]:
        estimate = f"{belief['label']} {belief['value']:.0%}" if belief["label"] else f"{belief['value']:.3g}"
        lines.append(f"belief  {_name(belief)}, {belief['target']}: {estimate}")
    return lines


def _name(entity: dict[str, Any]) -> str:
    return entity_name(entity["type"], entity["id"])


def _span(seconds: float) -> str:
    units = ((86400, "d"), (3600, "h"), (60, "min"))
    size, unit = next((each for each in units if seconds >= each[0]), (1, "s"))
    return f"{seconds / size:.0f} {unit}"
