"""Labelled streams, and a belief model whose every weight matters."""

import random
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import torch

from graphtide.beliefs import BeliefEngine, BeliefModel, BeliefOptions, configure
from graphtide.beliefs.layout import BeliefLayout
from graphtide.config.ontology import Ontology
from graphtide.engine import Engine
from graphtide.model import Model
from graphtide.state.snapshots import snapshot
from graphtide_schemas.codec import to_batch
from graphtide_schemas.kinds import Entity
from graphtide_schemas.queries import Query, Question
from graphtide_schemas.records import Interaction, Label, Participant
from tests.support.graphs import unruly_records

DAY = 86_400
ONTOLOGY = Ontology.model_validate(
    {
        "entities": {"user": {}, "host": {}, "ticket": {"transient": True}},
        "targets": {
            "team": {"entity": "user", "classes": ["red", "green", "blue"]},
            "load": {"entity": "host"},
            "verdict": {"entity": "ticket", "classes": ["fine", "bad"]},
        },
    }
)
PAYMENTS = Ontology.model_validate(
    {
        "entities": {"card": {}, "shop": {}, "payment": {"transient": True}},
        "targets": {"verdict": {"entity": "payment", "classes": ["genuine", "fraud"]}},
    }
)


@contextmanager
def options(**given):
    configure(BeliefOptions.model_validate(given))
    try:
        yield
    finally:
        configure(BeliefOptions())


def user(name):
    return Entity("user", str(name))


def meeting(time, *entities, **attributes):
    return Interaction("", [Participant("guest", *each) for each in entities], attributes, time=time)


def labelled_records(count, seed=0, people=50):
    """Every kind of event, with transient entities, crowds, and labels given, changed and withdrawn."""
    draw, records, tickets = random.Random(seed), [], [Entity("ticket", "early")]

    def someone(kind):
        return Entity(kind, str(3 * draw.randrange(people // 3) + (kind == "host")))

    for record in unruly_records(count, seed, people):
        records.append(record)
        chance, time = draw.random(), record.time
        if chance < 0.15:
            tickets.append(Entity("ticket", str(len(tickets))))
            crowd = [someone(draw.choice(["user", "host"])) for _ in range(draw.choice([1, 2, 14]))]
            records.append(meeting(time, *crowd, tickets[-1], size=draw.gauss(5, 2)))
        elif chance < 0.25:
            records.append(Label(someone("user"), "team", draw.choice(["red", "blue", None]), time=time))
        elif chance < 0.3:
            records.append(Label(someone("host"), "load", draw.choice([-2.5, 0.0, 7.0, None]), time=time))
        elif chance < 0.4:
            records.append(
                Label(draw.choice(tickets), "verdict", draw.choice(["fine", "bad", None]), time=time)
            )
    return records[:count]


def payment_records(count, seed=0, shops=150, report_genuine=True):
    """Some shops are taken over for a while, and amounts over 200 are fraud. Labels come two days late.

    Returns the records in time order, and whether each payment is fraud.
    """
    random, span = np.random.default_rng(seed), 60 * DAY
    breached = np.where(random.random(shops) < 0.2, random.uniform(0, span, shops), np.inf)
    records, fraud = [], {}
    for number, time in enumerate(np.sort(random.uniform(0, span, count)).tolist()):
        shop, amount = random.integers(shops), float(random.exponential(45))
        payment = Entity("payment", str(number))
        fraud[payment.id] = bool(amount > 200 or 0 < time - breached[shop] < 20 * DAY)
        parties = Entity("card", str(random.integers(300))), Entity("shop", str(shop)), payment
        records.append(
            Interaction(
                "pay", [Participant(each.type, *each) for each in parties], {"amount": amount}, time=time
            )
        )
        if report_genuine or fraud[payment.id]:
            records.append(
                Label(payment, "verdict", "fraud" if fraud[payment.id] else "genuine", time=time + 2 * DAY)
            )
    return sorted(records, key=lambda record: record.time), fraud


def scrambled_model(preset="full", seed=0):
    model = BeliefModel(BeliefLayout.fit(to_batch(labelled_records(400)), ONTOLOGY, preset), seed)
    generator = torch.Generator().manual_seed(seed)
    for name, weights in model.named_parameters():
        weights.data += (0.02 if "readout" in name else 0.2) * torch.randn(weights.shape, generator=generator)
    return model


def engine_after(model, records, *settings):
    engine = BeliefEngine(model, *settings)
    engine.replay(to_batch(records))
    return engine


def whole_engine(model, **settings):
    """With an event model too, for what only an `Engine` does: snapshots and summaries."""
    ontology = model.layout.ontology
    return Engine(Model(Model.untrained(ontology).network, ontology, beliefs=model), **settings)


def stored(engine):
    return snapshot(engine.state)


def beliefs_of(engine, events, size=4096):
    return pa.concat_arrays(
        [engine.process(events.slice(first, size)) for first in range(0, len(events), size)]
    )


def numbers(beliefs):
    """Every probability and number in a column of beliefs."""
    flat = beliefs.flatten()
    return np.concatenate([flat.field("value"), flat.field("classes").flatten().field("probability")])


def chances(beliefs, entity_type):
    """By id, the last stated probability of a two-class target's second class."""
    flat = [each for each in beliefs.flatten().to_pylist() if each["type"] == entity_type]
    return {each["id"]: each["classes"][1]["probability"] for each in flat}


def ask(engine, entity, target="", top=10):
    return engine.answer(Query(Question.BELIEF, (entity,), relation=target, top=top))


def chance(engine, entity, name):
    return next(each.score for each in ask(engine, entity, top=0).ranked if each.name == name)


def assert_counts_are_votes(view):
    """A plain recount from the labels and links. A mirror's counts are its owner's."""
    entities, lasting = view.entities, view.lasting
    expected = np.zeros_like(lasting.counts)
    for slot in np.flatnonzero(entities.labelled):
        links = [
            (*link, 1.0, entities.met[slot])
            for link in zip(entities.links[slot], entities.link_lives[slot], strict=True)
        ]
        if (row := view.lasting_row(slot)) >= 0:
            columns = lasting.links, lasting.link_lives, lasting.link_weights, lasting.link_times
            links = zip(*(column[row, : lasting.degree[row]] for column in columns), strict=True)
        for far, life, weight, time in links:
            if far and lasting.life[far] == life:
                votes = [*np.exp((time - lasting.clock[far]) / view.rules.scales), weight, 1]
                expected[far] += np.outer(votes, entities.labels[slot])
    own = ~lasting.summarised
    assert np.abs(expected[own]).sum() > 100
    np.testing.assert_allclose(lasting.counts[own], expected[own], atol=1e-9)


def assert_same_state(first, second, tolerance=0.0):
    assert first.keys() == second.keys()
    for name, array in first.items():
        if array.dtype == np.float32:
            np.testing.assert_allclose(array, second[name], rtol=tolerance, atol=tolerance / 10, err_msg=name)
        else:
            np.testing.assert_array_equal(array, second[name], err_msg=name)
