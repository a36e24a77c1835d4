"""The `riskiest` query: a shard's own entities of one type, by their risk with today's labels."""

from dataclasses import replace

import numpy as np
import torch

from graphtide.beliefs.columns import PREFIX
from graphtide.beliefs.model import BeliefModel
from graphtide.beliefs.reasons import Explainer
from graphtide.beliefs.state import BeliefView
from graphtide.tables.arrow import entity_of
from graphtide_schemas.queries import Answer, Query, Ranked

MOST_RANKED = 50_000  # on each shard; beyond it, the most recently named are ranked
_MOST_EXPLAINED = 100
_AT_ONCE = 4096


@torch.no_grad()
def beliefs_today(model: BeliefModel, view: BeliefView, head: int, slots: np.ndarray) -> np.ndarray:
    """[slots, outputs], with today's labels."""
    estimator = model.estimators[head]
    outputs = np.empty((len(slots), len(estimator.offset)), np.float32)
    for first in range(0, len(slots), _AT_ONCE):
        some = slots[first : first + _AT_ONCE]
        states = model.stored_states(*view.learned_states(some))
        outputs[first : first + _AT_ONCE] = estimator(states, torch.from_numpy(view.read(some))).numpy()
    return outputs


@torch.no_grad()
def answer_riskiest(model: BeliefModel, view: BeliefView, query: Query) -> Answer:
    """Each line's name is the main reason for it, on the first hundred."""
    answer = Answer(query.query_id, query.question, "")
    layout = model.layout
    offered = {
        number: (layout.targets[head.target][0], layout.types[head.type])
        for number, head in enumerate(layout.heads)
        if model.risk_class(head.target) is not None
    }
    fitting = [
        number
        for number, (target, of) in offered.items()
        if query.relation in ("", target) and query.entity_type in ("", of)
    ]
    if len(fitting) != 1 or query.entities:
        listed = ", ".join(f"{target!r} of {of!r}" for target, of in offered.values()) or "none"
        return replace(answer, error=f"riskiest takes no entity, and a type and target with a risk: {listed}")
    head = layout.heads[fitting[0]]
    estimator = model.estimators[fitting[0]]

    state = view.state
    entities = state.entities
    owned = entities["digest"] % state.shard.count == state.shard.index
    slots = np.flatnonzero(entities["known"] & owned & (entities[PREFIX + "type"] == head.type))
    flags = ("partial",) * (len(slots) > MOST_RANKED) + ("warming_up",) * (not estimator.trained)
    slots = slots[np.argsort(entities["touched"][slots], kind="stable")[-MOST_RANKED:]]
    risks = beliefs_today(model, view, fitting[0], slots)[:, model.risk_class(head.target)]

    best = np.argsort(-risks, kind="stable")[: query.top]
    reasons = Explainer(model, fitting[0]).reasons(view.read(slots[best[:_MOST_EXPLAINED]]))
    names = [main for main, *_ in reasons] + [""] * (len(best) - len(reasons))
    ranked = (
        Ranked(float(risks[row]), (entity_of(state.names[slots[row]]),), name)
        for row, name in zip(best, names, strict=True)
    )
    return replace(answer, ranked=tuple(ranked), flags=flags)
