"""What a prediction says about the future, as Arrow columns."""

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from graphtide.events.assessment import IS_PARTNER_KIND, Observed, score_pairs
from graphtide.events.inputs import Sources, Targets, embed
from graphtide.events.network import Network
from graphtide.events.waits import bin_probabilities, summarise
from graphtide.features.graph import FIRST_ENTITY, STRANGER
from graphtide.features.readings import SLOT
from graphtide.features.update_log import PAIR, UpdateLog
from graphtide.state.state import State
from graphtide.state.walk import Observations
from graphtide.tables.arrow import entity_column, entity_names, flattened
from graphtide.tables.records import EMBEDDING
from graphtide_schemas.columns import PARTNER, WAIT, lists
from graphtide_schemas.kinds import Kind

_PARTNER_FIELDS = list(PARTNER)
_WAIT_FIELDS = list(WAIT)


def next_times(
    network: Network, table: Tensor, seen: Observations, observed: Observed, times: np.ndarray
) -> pa.Array:
    """Null for a node that has just been deleted, or never existed."""
    design = network.design
    kinds = observed.kinds
    sources = Sources.of(seen.after, times + design.resolution, observed.sources.relation.numpy())
    hazards = network.waits(embed(table, sources), torch.from_numpy(kinds)[:, None])[:, 0]
    waits = summarise(bin_probabilities(hazards).numpy(), network.waits.levels.numpy()[kinds], design)
    gone = (seen.after.links[:, SLOT] < FIRST_ENTITY) & (kinds != Kind.ADD_NODE)
    return pa.StructArray.from_arrays(list(waits), fields=_WAIT_FIELDS, mask=pa.array(gone))


def next_partners(
    network: Network,
    table: Tensor,
    seen: Observations,
    observed: Observed,
    times: np.ndarray,
    state: State,
    top: int,
) -> pa.Array:
    count = len(times)
    kinds = observed.kinds
    sources = Sources.of(seen.later, times + network.design.typical_wait, observed.sources.relation.numpy())
    candidates = Targets.of(seen.candidates, len(seen.screen.shortlist.members))
    slots = candidates.links[..., SLOT].numpy()
    asking = np.where(IS_PARTNER_KIND[kinds], kinds, Kind.ADD_NODE)
    scores = score_pairs(network, table, asking, sources, candidates, np.arange(count))
    scores[slots == STRANGER] = -np.inf
    rows = np.arange(count)[:, None]
    best = np.argsort(-scores, axis=1, kind="stable")[:, :top]
    shares = np.exp(scores)
    # Shares are learned to sum to 1 over everyone, so the shortlist's may overshoot a little.
    shares /= np.maximum(shares.sum(axis=1, keepdims=True), 1)
    found = slots[rows, best] != STRANGER
    distinct, position = np.unique(slots[rows, best][found], return_inverse=True)
    entities = entity_column(state.node_names(distinct)).take(position)
    partners = pa.StructArray.from_arrays(
        [*entities.flatten(), shares[rows, best][found]], fields=_PARTNER_FIELDS
    )
    return lists(found.sum(axis=1), partners)


def embeddings(
    table: Tensor, log: UpdateLog, state: State, batch: pa.RecordBatch, rows: np.ndarray
) -> pa.Array:
    """Each participant's Z just after its event, or nothing for one that the event did not update."""
    offsets, participants = flattened(batch["participants"])
    wanted = (rows.astype(np.int64).repeat(np.diff(offsets)) << 32) + state.find(entity_names(participants))
    updates = (log.role != PAIR).nonzero()[0]
    keys = (log.event[updates].astype(np.int64) << 32) + log.slot[updates]
    order = np.argsort(keys, kind="stable")
    last = np.searchsorted(keys[order], wanted, side="right") - 1
    found = np.isin(wanted, keys)
    vectors = table.numpy()[1 + updates[order[last[found]]], :EMBEDDING]
    return lists(np.diff(offsets), lists(found * EMBEDDING, pa.array(vectors.ravel())))
