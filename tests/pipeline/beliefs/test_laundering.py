import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from graphtide.beliefs import BeliefEngine, BeliefModel, train_beliefs
from graphtide.beliefs.layout import BeliefLayout
from graphtide.beliefs.patterns import PATTERN_FEATURES
from graphtide.config.ontology import Ontology
from graphtide.tables.arrow import name_of
from graphtide_schemas.codec import to_batch
from graphtide_schemas.kinds import Entity
from graphtide_schemas.queries import Query, Question
from graphtide_schemas.records import Interaction, Label, Participant
from tests.support.beliefs import chance, engine_after, options

ACCOUNTS = Ontology.model_validate({"targets": {"mule": {"classes": ["no", "yes"]}}})


def transfer(payer, payee, amount, time):
    parties = [Participant("source", "node", str(payer)), Participant("target", "node", str(payee))]
    return Interaction("", parties, {"amount": float(amount)}, time=time)


def patterns_after(*transfers):
    """By account, the most of each pattern that it has shown."""
    records = [transfer("x", "y", 1, -1000)] + [transfer(*each, time) for time, each in enumerate(transfers)]
    engine = engine_after(BeliefModel(BeliefLayout.fit(to_batch(records), ACCOUNTS)), records)

    def of(account):
        node = engine.state.find([name_of(Entity("node", account))])[0]
        found = zip(
            PATTERN_FEATURES, engine.state.nodes["beliefs.patterns"][node].round(1).tolist(), strict=True
        )
        return {name.removesuffix(".most"): value for name, value in found if name.endswith("most") and value}

    return of


def test_a_fan_counts_distinct_parties_and_like_amounts():
    of = patterns_after(
        ("a", "hub", 900), ("b", "hub", 900), ("b", "hub", 900), ("c", "hub", 5), ("d", "hub", 900)
    )
    assert of("hub") == {"fan_in": 4, "alike_in": 2} and of("b") == {"fan_out": 1}
    assert patterns_after(("hub", "a", 7), ("hub", "b", 7))("hub") == {"fan_out": 2, "alike_out": 1}


@pytest.mark.parametrize("length", [2, 3, 4])
def test_a_cycle_counts_only_if_its_transfers_all_go_one_way(length):
    ring = [(str(each), str((each + 1) % length), 10**each) for each in range(length)]
    assert patterns_after(*ring)("0") == {"fan_in": 1, "fan_out": 1, f"cycles_of_{length}": 1}
    payer, payee, amount = ring[-1]
    assert not any("cycles" in name for name in patterns_after(*ring[:-1], (payee, payer, amount))("0"))


def test_money_is_followed_along_a_long_chain_past_other_transfers():
    chain = [
        [(str(each), str((each + 1) % 7), 500), ("salary", str((each + 1) % 7), 80)] for each in range(7)
    ]
    of = patterns_after(*(each for step in chain for each in step))
    assert (of("3")["passed_on"], of("6")["chain"], of("0")["came_back"]) == (1, 6, 6)
    assert "came_back" not in of("5")


def test_accounts_that_pass_money_on_are_found_by_it_and_told_so():
    random = np.random.default_rng(0)
    records = []
    for account in range(240):
        for turn in range(4):
            time, (got, other) = random.uniform(0, 1e6), random.lognormal(5, 1.5, 2)
            records.append(transfer(f"in {account} {turn}", account, got, time))
            records.append(
                transfer(account, f"out {account} {turn}", other if account % 4 else got, time + 60)
            )
    records.sort(key=lambda each: each.time)
    records += [Label(str(each), "mule", "no" if each % 4 else "yes", time=2e6) for each in range(160)]

    others = [f"{side} {each} {each % 3}" for side in ("in", "out") for each in range(160)]
    records += [Label(each, "mule", "no", time=2e6) for each in others]

    def trained(**choice):
        with options(**choice):
            engine = BeliefEngine(train_beliefs(to_batch(records), ACCOUNTS, effort=0.3))
        engine.replay(to_batch(records))
        risks = [chance(engine, Entity("node", str(each)), "yes") for each in range(160, 240)]
        return engine, roc_auc_score(np.arange(160, 240) % 4 == 0, risks)

    (engine, auc), (_, without) = trained(), trained(laundering=False)
    assert auc > 0.97 and auc > without + 0.05
    ranked = engine.answer(Query(Question.RISKIEST, top=60)).ranked
    reasons = [each.name for each in ranked if each.entities[0].id.isdecimal()]
    assert reasons and np.mean(["passed on" in each for each in reasons]) >= 0.8
