import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from graphtide.beliefs import BeliefModel, train_beliefs, untrained
from graphtide.beliefs.aggregators import AttributeEncoder, Layered, LookBack, Markov, RolePool
from graphtide.beliefs.conformance import check
from graphtide.config.beliefs import BeliefError
from graphtide.config.settings import load_settings
from graphtide_schemas.codec import to_batch
from graphtide_schemas.kinds import Kind
from graphtide_schemas.records import GraphEvent, Label
from tests.support.beliefs import ONTOLOGY, ask, engine_after, meeting, options, user


@pytest.mark.parametrize("part", [Markov, LookBack, RolePool, Layered])
def test_the_built_in_aggregators_conform(part):
    assert check(part) is None


class ReadsItsBatch(Layered):
    def forward(self, features, evidence):
        return super().forward(features - features.mean(0), evidence)


class HidesAWeight(Layered):
    def __init__(self, *sizes):
        super().__init__(*sizes)
        self.secret = torch.rand(())

    def forward(self, features, evidence):
        return super().forward(features, evidence) + self.secret


class Detaches(Layered):
    def forward(self, features, evidence):
        return super().forward(features.detach(), evidence)


class ScansOtherwise(Markov):
    def forward(self, update, elapsed, state):
        return super().forward(update, elapsed, state / 2)


class HearsItself(RolePool):
    def forward(self, states, labels, role, group, environment):
        return super().forward(states + labels[:, :1], labels, role, group, environment)


class FavoursTheFirst(RolePool):
    def forward(self, states, labels, role, group, environment):
        first = torch.diff(group, prepend=group[:1] - 1)
        return super().forward(states + first[:, None], labels, role, group, environment)


class Ranks(AttributeEncoder):
    width = 1

    def __call__(self, values):
        return np.arange(len(values))[:, None]


@pytest.mark.parametrize(
    ("part", "rule"),
    [
        (ReadsItsBatch, "the other rows"),
        (HidesAWeight, "state_dict"),
        (Detaches, "gradients"),
        (ScansOtherwise, "repeated calls"),
        (HearsItself, "own labels"),
        (FavoursTheFirst, "order of participants"),
        (Ranks, "that value alone"),
        (dict, "extends none"),
    ],
)
def test_the_suite_names_the_broken_rule(part, rule):
    with pytest.raises(BeliefError, match=rule):
        check(part)


def test_the_look_back_window_forgets_exactly():
    aggregator, rows = LookBack(2, 4), LookBack.WINDOW + 1
    update = torch.randn(rows, 2, requires_grad=True)
    states = aggregator.scan(
        update, torch.ones(rows), np.arange(rows) - 1, torch.zeros(rows, aggregator.state_width)
    )
    states[-1, :4].sum().backward()
    assert update.grad.any(1).tolist() == [False] + [True] * LookBack.WINDOW


def test_plug_ins_come_from_the_configuration_and_never_from_a_model(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "examples")
    config = tmp_path / "graphtide.toml"
    config.write_text(
        '[beliefs.plugins]\nextrinsic = "belief_plugins:Recurrent"\n'
        'encoders.subject = "belief_plugins:Shouting"'
    )
    records = []
    for number in range(80):
        subject = f"{'URGENT' if number % 2 else 'hello'} {number}"
        records.append(GraphEvent(Kind.ADD_NODE, user(number), attributes={"subject": subject}, time=number))
        records.append(meeting(number, user(number), user("hub")))
        records.append(Label(user(number), "team", "red" if number % 2 else "blue", time=number))
    with options(**load_settings(config).beliefs.model_dump()):
        model = train_beliefs(to_batch(records), ONTOLOGY, effort=0.3)
        assert BeliefModel.from_spec(model.spec()).spec() == model.spec()
    assert {type(each).__name__ for each in model.extrinsic.values()} == {"Recurrent"}
    for subject, team in (("ACT NOW", "red"), ("lunch?", "blue")):
        added = GraphEvent(Kind.ADD_NODE, user("new"), attributes={"subject": subject}, time=0)
        wrong_sort = GraphEvent(Kind.UPDATE_NODE, user("new"), attributes={"subject": 7.0}, time=0)
        assert ask(engine_after(model, [added, wrong_sort]), user("new")).ranked[0].name == team

    monkeypatch.delitem(sys.modules, "belief_plugins")
    with pytest.raises(BeliefError, match="the configuration does not name"):
        BeliefModel.from_spec(model.spec())
    assert "belief_plugins" not in sys.modules


@pytest.mark.parametrize(
    ("path", "message"),
    [("no_such_module:Part", "cannot import"), ("collections:Counter", "must be a subclass")],
)
def test_a_bad_plug_in_is_named(path, message):
    with options(plugins={"space": path}), pytest.raises(BeliefError, match=message):
        untrained(ONTOLOGY)
