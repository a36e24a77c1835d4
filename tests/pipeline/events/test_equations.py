"""Each of the paper's equations, written out plainly, against what the model computes."""

import math

import numpy as np
import pytest
import torch
from torch.nn.functional import leaky_relu

from graphtide.events import cell
from graphtide.events.design import WAIT_BINS, Design
from graphtide.events.input_terms import InputTerms, Updates
from graphtide.events.inputs import Sources, Targets, edge_values_in, embed
from graphtide.events.intensities import EDGE_KINDS, HEADROOM, PARTNER_KINDS, Link
from graphtide.events.waits import QUANTILES, bin_probabilities, probability_within, summarise
from graphtide.features.graph import ORIGIN
from graphtide.features.readings import IS_LIVE, LIVE_EDGES, LIVE_NODES, SLOT
from graphtide.features.update_log import DRIVERS, NEIGHBOURS, ROLES
from graphtide.model import Model
from graphtide.state.state import Reader, State
from graphtide.tables.records import EMBEDDING, MEMORY, STATE
from graphtide.training import losses
from graphtide.training.examples import collect
from graphtide_schemas.codec import to_batch
from graphtide_schemas.kinds import Entity, Kind
from graphtide_schemas.queries import Query, Question
from graphtide_schemas.records import Interaction
from tests.support.graphs import run, scrambled_model, unruly_records


def plain_cell(input_terms, weights, loaded, plan):
    def matrix(first, inputs=EMBEDDING, outputs=EMBEDDING):
        return weights[first : first + inputs, :outputs].T

    def sigma(value):
        return value.sigmoid() if plan.floor == 0 else (value / 2).tanh()

    rows = {0: torch.zeros(STATE)} | {row: torch.tensor(loaded[row]) for row in range(-len(loaded), 0)}
    for update, (own, *others) in enumerate(plan.reads.tolist()):
        embedding, memory = rows[own].split([EMBEDDING, MEMORY])
        for_embedding, for_memory, gate = input_terms[update].split([EMBEDDING, MEMORY, EMBEDDING])
        if plan.carries[update]:
            memory = sigma(matrix(cell.RECURRENT, MEMORY, MEMORY) @ memory + for_memory)  # Eq. 7
        local = torch.zeros(EMBEDDING)
        if neighbours := [rows[other][:EMBEDDING] for other in others if other]:
            mixed = [matrix(cell.QUERY) @ embedding + matrix(cell.KEY) @ other for other in neighbours]
            shares = torch.stack([weights[cell.ATTENTION] @ leaky_relu(each, 0.2) for each in mixed]).softmax(
                0
            )
            local = shares @ torch.stack(neighbours)  # Eq. 6
        recurrent = matrix(cell.LOCAL) @ local + matrix(cell.SELF) @ embedding * (not plan.afresh[update])
        fresh = sigma(recurrent + matrix(cell.ATTRIBUTE, MEMORY) @ memory + for_embedding)  # Eq. 5
        rows[1 + update] = torch.cat([(1 - gate) * embedding + gate * fresh, memory])
    return torch.stack([rows[row] for row in [*range(1 + len(input_terms)), *range(-len(loaded), 0)]])


@pytest.mark.parametrize("floor", [0, -1])
def test_the_cell_and_its_gradients_follow_equations_5_to_7(floor):
    random, updates = np.random.default_rng(0), 40
    loaded = random.normal(size=(5, STATE)).astype(np.float32)
    reads = np.zeros((updates, 1 + NEIGHBOURS), np.int32)
    for update in range(updates):
        count = 1 + update % (NEIGHBOURS + 1)
        reads[update, :count] = random.choice([*range(-5, 0), *range(1, update + 1)], count)
    plan = cell.Plan(reads, random.random(updates) < 0.6, np.float32(floor), random.random(updates) < 0.2)
    torch.manual_seed(0)
    inputs = torch.rand(updates, cell.INPUT_TERMS), torch.randn(cell.WEIGHT_ROWS, EMBEDDING) / 2
    emphasis = torch.randn(1 + updates + len(loaded), STATE)

    def outcome(function):
        table = function(*(each.requires_grad_() for each in inputs), loaded, plan)
        return table, *torch.autograd.grad((table * emphasis).sum(), inputs)

    for found, expected in zip(outcome(cell.Cell.apply), outcome(plain_cell), strict=True):
        torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("gated", [True, False])
def test_the_drive_and_its_gradients_are_the_sum_of_its_terms(gated):
    random = np.random.default_rng(0)
    part, types = (random.integers(count, size=200, dtype=np.int32) for count in (5 * ROLES, 3))
    updates = Updates(part, types, random.random((200, DRIVERS), np.float32), gated)
    torch.manual_seed(0)
    terms = [
        (4 * torch.randn(rows, cell.INPUT_TERMS)).requires_grad_() for rows in (5 * ROLES, 3, ROLES * DRIVERS)
    ]
    by_role = terms[2].view(ROLES, DRIVERS, -1)[part % ROLES]
    total = (
        terms[0][part] + terms[1][types] + torch.einsum("ud,udc->uc", torch.tensor(updates.drivers), by_role)
    )
    gate = total[:, cell.GATE :].sigmoid() ** gated
    emphasis = torch.randn(total.shape)
    found, expected = (
        (input_terms, *torch.autograd.grad((input_terms * emphasis).sum(), terms))
        for input_terms in (
            InputTerms.apply(updates, *terms),
            torch.cat([total[:, : cell.GATE], gate], dim=1),
        )
    )
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=2e-5)


def test_an_untrained_embedding_already_tells_a_steady_sender_from_a_bursty_one():
    """Both send ten events an hour, so their counters are alike."""
    steady = [(360 * step, "steady") for step in range(100)]
    bursty = [(3600 * (step // 10) + step % 10, "bursty") for step in range(100)]
    records = [Interaction.between(name, "hub", time=time) for time, name in sorted(steady + bursty)]
    engine, _ = run(Model.untrained(), records)
    of_steady, of_bursty = (
        engine.answer(Query(Question.EMBEDDING, (Entity("node", name),))).embedding[1]
        for name in ("steady", "bursty")
    )
    assert of_steady > 0.6 and of_bursty < -0.6


@pytest.mark.parametrize("score", [-200.0, -30.0, -1.0, 0.0, 4.0, 50.0])
def test_intensities_follow_equation_14(score):
    def phi(value, psi=1.5):
        return psi * math.log1p(math.exp(value / psi))

    default = Link(1)
    default.requires_grad_(False).log_psi.fill_(math.log(1.5))
    expected = default.base.item() + HEADROOM + math.log(phi(score - 1.5 * HEADROOM))
    assert default(torch.tensor([score])).item() == pytest.approx(expected, rel=1e-5)


def plain_node_loss(network, table, example):
    kind = example.kinds.item()
    log_rates, log_relation = network.node_rates(embed(table, example.sources))
    loss = 0
    if kind not in EDGE_KINDS:
        loss -= log_rates[0, kind] + (log_relation[0] if kind in PARTNER_KINDS else 0)
    samples = Sources(*(part[0, 1:] for part in example.nodes))
    rates = network.node_rates(embed(table, samples))[0].exp()
    for sample, exposure in enumerate(example.node_exposure[0]):
        kinds = [Kind.DELETE_NODE, Kind.UPDATE_NODE, *PARTNER_KINDS]
        loss += (
            exposure * rates[sample, kinds + [Kind.ADD_NODE] * (samples.links[sample, SLOT] == ORIGIN)].sum()
        )
    return loss


def plain_edge_loss(network, table, example, kind):
    head, loss = network.pair_score(kind), 0
    if example.kinds.item() == kind and example.targets.features[0, 0, IS_LIVE]:
        loss -= head(
            embed(table, example.sources, example.targets, edge_values_in(example.statistics))
        ).item()
    sources = Sources(*(part[0] for part in example.edge_sources))
    live = Targets(*(part[0, :, None] for part in example.edge_targets))
    return (
        loss
        + example.edge_exposure[0] @ head(embed(table, sources, live, example.edge_values[0]))[:, 0].exp()
    )


def plain_share_loss(network, table, example, kind):
    if example.kinds.item() != kind or not example.has_rivals.item():
        return 0
    partner, *rivals = (
        network.pair_score(kind)(embed(table, example.sources, example.rivals))[0].exp().tolist()
    )
    possible = (example.rivals.features[0, 1:, IS_LIVE] == 0) | (kind == Kind.INTERACTION)
    others = np.dot(rivals, (example.rival_weights[0, 1:] * possible).numpy())
    total = partner + others
    return -math.log(partner / total) + losses.NORMALISING * (total - 1 - math.log(total))


def test_the_loss_follows_the_whole_of_equation_15():
    network = scrambled_model().network
    for kind in PARTNER_KINDS:
        network.pair_score(kind).link.base.fill_(-3)  # so that shares sum to about 1
    events = to_batch(unruly_records(120))
    lesson = collect(
        network, State(Reader(network.design.layout)), events, len(events), np.random.default_rng(0)
    )
    table = network.embedder(lesson.inputs)
    each = [lesson.examples.take(row[None]) for row in lesson.training]
    found = losses.losses(network, table, lesson.examples.take(lesson.training))
    expected = {"node_rates": sum(plain_node_loss(network, table, example) for example in each)}
    for kind in PARTNER_KINDS + EDGE_KINDS:
        plain = plain_share_loss if kind in PARTNER_KINDS else plain_edge_loss
        expected[f"pair_scores.{kind.name}"] = sum(plain(network, table, example, kind) for example in each)
    for name, loss in expected.items():
        assert found[name].item() == pytest.approx(float(loss), rel=1e-4), name


def test_negative_samples_stand_for_all_items_and_all_time():
    network = scrambled_model().network
    records = unruly_records(4000, people=120)
    state = State(Reader(network.design.layout))
    examples = collect(network, state, to_batch(records), len(records), np.random.default_rng(0)).examples
    nodes, edges = (
        examples.sources.features[:, column].expm1().numpy() for column in (LIVE_NODES, LIVE_EDGES)
    )
    gaps = np.diff([record.time for record in records], prepend=records[0].time)
    assert examples.node_exposure.sum() == pytest.approx((nodes + 1) @ gaps, rel=0.08)
    assert examples.edge_exposure.sum() == pytest.approx(edges @ gaps, rel=0.08)
    assert examples.rival_weights.sum() == pytest.approx((nodes + 1)[examples.has_rivals].sum(), rel=0.05)


def test_a_constant_hazard_gives_exponential_waits():
    design, rate = Design(), 1 / 5000
    probabilities = bin_probabilities(torch.tensor(np.log(rate * np.diff(design.wait_edges)))).float().numpy()
    assert probabilities.shape == (WAIT_BINS,)
    expected = [1 / rate, *(-math.log(1 - quantile) / rate for quantile in (0.5, 0.1, 0.9))]
    assert summarise(probabilities[None], np.float32([QUANTILES]), design)[:, 0] == pytest.approx(
        expected, rel=0.04
    )
    assert probability_within(probabilities, design, 3000) == pytest.approx(1 - math.exp(-0.6), rel=0.02)
