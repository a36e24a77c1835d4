"""What the demo streams: the user's file, or a simulation whose truth is known."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from graphtide.config.ontology import Ontology
from graphtide.files import EventFile
from graphtide.simulate import cybersecurity
from graphtide.simulate.recording import Attack
from graphtide_schemas.columns import EventSource
from graphtide_schemas.kinds import Entity, Kind


@dataclass(frozen=True)
class Stream:
    description: str
    events: EventSource
    kinds: np.ndarray
    ontology: Ontology
    anomalous: np.ndarray | None = None
    classes: dict[Entity, str] = field(default_factory=dict)
    attacks: dict[str, Attack] = field(default_factory=dict)  # by event id

    @property
    def predictions(self) -> int:
        return int(np.count_nonzero(self.kinds != Kind.LABEL))


def simulated(seed: int, rows: int) -> Stream:
    world = cybersecurity(seed, rows)
    description = (
        f"Simulated {rows:,} rows of a company's network: logins, files, look-ups, mail and attacks."
    )
    kinds = world.events["kind"].to_numpy()
    return Stream(
        description, world.events, kinds, world.ontology, world.anomalous, world.classes, world.attacks
    )


def from_file(events: EventFile) -> Stream:
    classes: dict[Entity, str] = {}
    labels = np.flatnonzero(events.kinds == Kind.LABEL)
    for start in range(0, len(labels), 1 << 16):
        classes |= _classes(events.take(labels[start : start + (1 << 16)]))
    return Stream(f"Read {len(events):,} rows.", events, events.kinds, events.ontology, None, classes)


def _classes(labels: pa.RecordBatch) -> dict[Entity, str]:
    entities = labels["participants"].flatten().take(labels["attributes"].value_parent_indices())
    columns = (entities.field("type"), entities.field("id"), labels["attributes"].flatten().field("text"))
    rows = zip(*(column.to_pylist() for column in columns), strict=True)
    return {Entity(kind, name): label for kind, name, label in rows if label is not None}
