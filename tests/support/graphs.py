"""An unruly stream with every kind of event, and a model whose every weight matters."""

import random

import numpy as np
import pyarrow as pa
import torch

from graphtide.config.ontology import Ontology
from graphtide.config.options import Outputs
from graphtide.engine import Engine
from graphtide.events.design import Design
from graphtide.events.network import Network
from graphtide.model import Model
from graphtide.training.designing import fit_layout
from graphtide_schemas.codec import to_batch
from graphtide_schemas.kinds import Entity, Kind
from graphtide_schemas.records import GraphEvent, Interaction, Participant

EVERYTHING = Outputs(next_partners=3, next_time=True, embeddings=True, reasons_above=0.9)
# The anomaly score's state that follows the network's outputs, and so their rounding.
_FROM_LIKELIHOODS = ("mass", "rarity", "tallies", "level", "prior", "alerts.weights", "line", "leanings")
_KINDS = [Kind.INTERACTION] * 8 + [Kind.ADD_EDGE] * 5 + [Kind.DELETE_EDGE, Kind.UPDATE_EDGE] * 3
_KINDS += [Kind.ADD_NODE, Kind.DELETE_NODE, Kind.UPDATE_NODE]


def unruly_records(count, seed=0, people=50):
    """With shared timestamps, self-loops, crowds and impossible events, from before 1970 to after."""
    draw, time, edges, records = random.Random(seed), -5000, [], []

    def entity():
        number = min(draw.randrange(people), draw.randrange(people))
        return Entity("host" if number % 3 else "user", str(number))

    for _ in range(count):
        time += draw.choice([0, 0, 1, 7, 300])
        kind, ends = draw.choice(_KINDS), (entity(), entity(), draw.choice(["", "owns", "trusts"]))
        values = {"size": draw.gauss(5, 2), "ok": draw.random() < 0.5, "tag": draw.choice("abc")}
        values["place"] = [draw.random(), draw.random()]
        attributes = dict(draw.sample(sorted(values.items()), draw.randrange(3)))
        if kind == Kind.INTERACTION:
            crowd = [Participant("guest", *entity()) for _ in range(draw.choice([1, 2, 2, 2, 5]))]
            records.append(Interaction(ends[2], crowd, attributes, time=time))
        elif "EDGE" in kind.name:
            ends = draw.choice(edges[-20:]) if edges and kind != Kind.ADD_EDGE else ends
            edges.append(ends)
            records.append(GraphEvent(kind, *ends, attributes, time=time))
        else:
            records.append(GraphEvent(kind, ends[0], attributes=attributes, time=time))
    return records


def scrambled_model(preset="full", seed=0):
    sample = to_batch(unruly_records(300))
    network = Network.seeded(Design.of(preset, fit_layout(sample, sample, Ontology())), seed)
    generator = torch.Generator().manual_seed(seed)
    for weights in network.parameters():
        weights.data += 0.1 * torch.randn(weights.shape, generator=generator)
    network.kind_counts += 1
    return Model(network, Ontology())


def predictions_of(engine, events, size=4096):
    events = events if isinstance(events, pa.RecordBatch) else to_batch(events)
    return pa.concat_batches(
        [engine.process(events.slice(first, size)) for first in range(0, len(events), size)]
    )


def run(model, records, outputs=EVERYTHING):
    """The engine after `records`, and its predictions as dictionaries."""
    engine = Engine(model, outputs)
    return engine, predictions_of(engine, records).to_pylist()


def assert_same_predictions(first, second):
    for name in ("event_id", "flags", "entities"):
        assert first[name].equals(second[name]), name
    assert first["next_partners"].value_lengths().equals(second["next_partners"].value_lengths())
    for numbers in (
        lambda batch: batch["intensity"],
        lambda batch: batch["anomaly"],
        lambda batch: batch["next_time"].field("median"),
        lambda batch: batch["next_partners"].flatten().field("probability"),
    ):
        np.testing.assert_allclose(
            *(numbers(each).to_numpy(zero_copy_only=False) for each in (first, second)), rtol=1e-4
        )
    np.testing.assert_allclose(
        *(each["embeddings"].flatten().flatten() for each in (first, second)), atol=1e-5
    )


def assert_same_state(first, second):
    assert first.keys() == second.keys()
    for name in first:
        tolerance = 1e-5 * ("embedding" in name) + 1e-3 * name.endswith(_FROM_LIKELIHOODS)
        relative = 1e-4 * name.endswith(_FROM_LIKELIHOODS)
        np.testing.assert_allclose(first[name], second[name], rtol=relative, atol=tolerance, err_msg=name)
