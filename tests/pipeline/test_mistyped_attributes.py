from dataclasses import replace
from functools import cache

import pytest

from graphtide.engine import Engine
from graphtide.features.numbers import read_numbers
from graphtide.training import TrainingSettings, train
from graphtide_schemas.codec import to_batch
from graphtide_schemas.records import Interaction, Label
from tests.support.beliefs import PAYMENTS, payment_records


@cache
def served():
    records, _ = payment_records(1500)
    *past, last = (each for each in records if not isinstance(each, Label))
    engine = Engine(train(to_batch(past), PAYMENTS, TrainingSettings(effort=0.2)))
    engine.replay(to_batch(past))
    return engine, last


def predicted(attributes):
    engine, last = served()
    return engine.what_if(to_batch([replace(last, attributes=attributes)])).to_pylist()[0]


@pytest.mark.parametrize("text", ["900.00", " 900 ", "+9e2"])
def test_a_number_written_as_text_is_that_number(text):
    assert predicted({"amount": text}) == predicted({"amount": 900.0}) != predicted({"amount": 9.0})


@pytest.mark.parametrize(
    ("attributes", "flags"),
    [
        ({"amount": 900.0}, []),
        ({}, ["missing_attribute"]),
        ({"amount": ""}, ["missing_attribute"]),
        ({"amountEur": 900.0}, ["missing_attribute", "unknown_attribute"]),
        ({"amount": 900.0, "note": "new"}, ["unknown_attribute"]),
    ],
)
def test_missing_and_unknown_attributes_are_flagged(attributes, flags):
    assert predicted(attributes)["flags"] == flags


def test_what_is_no_number_is_named_by_its_row():
    texts = ["1", "900,00", "nan", "1e99", "2.5"]
    batch = to_batch(
        [Interaction.between("a", "b", attributes={"n": 1.0, "amount": each}, time=0) for each in texts]
    )
    read, refused = read_numbers(batch[1:], ["amount"])
    assert (
        list(refused) == [0, 1, 2] and "'amount' is declared a number, but is the text '900,00'" in refused[0]
    )
    assert [(each[1]["number"], each[1]["text"]) for each in read["attributes"].to_pylist()[2:]] == [
        (None, "1e99"),
        (2.5, None),
    ]
