"""Collects what a simulated world does, and what is true of it."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from graphtide.config.ontology import Ontology
from graphtide_schemas.codec import to_batch
from graphtide_schemas.kinds import Entity
from graphtide_schemas.queries import Value
from graphtide_schemas.records import GraphEvent, Interaction, Label, Participant

START = 1_704_067_200.0  # 1 January 2024, in seconds
MINUTE, HOUR, DAY = 60.0, 3600.0, 86400.0

Record = GraphEvent | Interaction | Label
Attributes = dict[str, Value]


class Attack(NamedTuple):
    kind: str
    start: float  # in seconds


@dataclass(frozen=True)
class Simulation:
    """`anomalous` and `intensities` have a value for each row of `events`, labels too."""

    events: pa.RecordBatch
    ontology: Ontology
    anomalous: np.ndarray  # part of a planted attack
    intensities: np.ndarray  # the true events per second, or NaN where the world has no such number
    classes: dict[Entity, str]  # the true class at the end, whether or not a label told it
    attacks: dict[str, Attack] = field(default_factory=dict)  # by the id of each of their events


@dataclass
class Recording:
    """Takes records in any order."""

    entries: list[tuple[Record, Attack | None, float]] = field(default_factory=list)
    classes: dict[Entity, str] = field(default_factory=dict)
    attack: Attack = field(default=Attack("attack", START))  # that anomalous records belong to

    def __len__(self) -> int:
        return len(self.entries)

    def add(self, record: Record, anomalous: bool = False, intensity: float = np.nan) -> None:
        self.entries.append((record, self.attack if anomalous else None, intensity))

    def finish(self, name: str, seed: int, events: int, ontology: Ontology) -> Simulation:
        """The first `events` rows in time order, as one stream."""
        entries = sorted(self.entries, key=lambda entry: entry[0].time)[:events]
        records, parts, intensities = zip(*entries, strict=True)
        stream = f"{name}-{seed}-{events}"
        for sequence, record in enumerate(records):
            record.stream, record.sequence, record.event_id = stream, sequence, f"{stream}:{sequence}"
        anomalous = np.array([attack is not None for attack in parts])
        attacks = {record.event_id: attack for record, attack in zip(records, parts, strict=True) if attack}
        return Simulation(
            to_batch(records), ontology, anomalous, np.array(intensities), self.classes, attacks
        )


def interaction(
    name: str, time: float, attributes: Attributes, **roles: Entity | list[Entity] | None
) -> Interaction:
    """Give the anchor first."""
    participants = [
        Participant(role, *entity)
        for role, filled in roles.items()
        for entity in (filled if isinstance(filled, list) else [filled])
        if entity is not None
    ]
    return Interaction(name, participants, attributes, time=time)
