"""What a producer's wrong clock does to everyone else's predictions."""

from functools import cache

import numpy as np
import pyarrow as pa
import pytest

from graphtide.config.options import Outputs
from graphtide.engine import Engine
from graphtide.training import TrainingSettings, train
from graphtide_schemas.codec import to_batch
from graphtide_schemas.records import Interaction

SECOND, YEAR = 10**6, 365 * 86_400
TRAINED, COUNT = 12_000, 30_000


@cache
def stream():
    """Twenty events a second, among people who mostly keep to a few partners."""
    random = np.random.default_rng(0)
    sources = (300 * random.random(COUNT) ** 2).astype(int)
    targets = np.where(
        random.random(COUNT) < 0.8, sources + random.integers(1, 4, COUNT), random.integers(300, size=COUNT)
    )
    times = 1.7e9 + random.exponential(0.05, COUNT).cumsum()
    rows = zip(sources.tolist(), targets.tolist(), times.tolist(), strict=True)
    return to_batch(
        [Interaction.between(f"n{source}", f"n{target}", time=time) for source, target, time in rows]
    )


@cache
def model():
    return train(stream().slice(0, TRAINED), settings=TrainingSettings(effort=0.15))


def predictions(errors):
    times = pa.array(stream()["time"].to_numpy() + (errors * SECOND).astype(np.int64))
    events = stream().set_column(stream().schema.get_field_index("time"), "time", times)
    return Engine(model(), Outputs(next_partners=0, reasons_above=1)).process(events)


@cache
def clean():
    return predictions(np.zeros(COUNT))


def errors_of(case):
    random, errors = np.random.default_rng(1), np.zeros(COUNT)
    if case == "one 55 minutes ahead":
        errors[TRAINED] = 3300
    elif case == "forty bursts from 2099":
        errors[TRAINED + 100 * np.arange(40)[:, None] + np.arange(3)] = 75 * YEAR
    else:
        sizes = np.exp(random.uniform(np.log(60), np.log(100 * YEAR), COUNT)) * random.choice([-1, 1], COUNT)
        errors = {"a tenth, by anything": sizes, "a tenth, a minute ahead": 60}[case] * (
            random.random(COUNT) < 0.1
        )
    return errors


@pytest.mark.parametrize(
    "case",
    ["one 55 minutes ahead", "forty bursts from 2099", "a tenth, by anything", "a tenth, a minute ahead"],
)
def test_the_others_keep_their_alerts_and_waits(case):
    errors = errors_of(case)
    others = (errors == 0) & (np.arange(COUNT) > TRAINED)
    found, expected = (each.filter(others) for each in (predictions(errors), clean()))
    assert found["flags"].flatten().to_pylist().count("late") < 0.01 * len(found)
    alerts = [np.count_nonzero(each["anomaly"].to_numpy() >= 0.99) for each in (found, expected)]
    assert alerts[1] > 20 and 0.5 < alerts[0] / alerts[1] < 2
    waits = [np.median(each["next_time"].field("median")) for each in (found, expected)]
    assert waits[0] == pytest.approx(waits[1], rel=0.1)
