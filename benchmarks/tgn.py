"""The peer model: PyTorch Geometric's TGN with a memory of 100, one attention layer and 10 neighbours."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from graphtide_schemas.kinds import MICROSECONDS

if TYPE_CHECKING:
    from graphtide.evaluation.timeline import Timeline

# PyG compiles a few classes that TGN does not use with TorchScript, which recent releases of torch lack.
vars(torch.jit).setdefault("script", lambda code: code)

from torch_geometric.nn import TGNMemory, TransformerConv  # noqa: E402
from torch_geometric.nn.models.tgn import IdentityMessage, LastAggregator, LastNeighborLoader  # noqa: E402

WIDTH = 100
NEIGHBOURS = 10
BATCH = 200
LEARNING_RATE = 1e-4


class Tgn(nn.Module):
    """Needs the number of nodes and events in advance. Events carry no features, its cheapest case."""

    def __init__(self, nodes: int, events: int) -> None:
        super().__init__()
        self.memory = TGNMemory(nodes, 1, WIDTH, WIDTH, IdentityMessage(1, WIDTH, WIDTH), LastAggregator())
        self.attention = TransformerConv(WIDTH, WIDTH // 2, heads=2, dropout=0.1, edge_dim=WIDTH)
        self.source, self.target, self.output = (
            nn.Linear(WIDTH, WIDTH),
            nn.Linear(WIDTH, WIDTH),
            nn.Linear(WIDTH, 1),
        )
        self.neighbours = LastNeighborLoader(nodes, size=NEIGHBOURS)
        self.positions = torch.empty(nodes, dtype=torch.long)
        self.event_times = torch.zeros(events, dtype=torch.long)

    def reset(self) -> None:
        self.memory.reset_state()
        self.neighbours.reset_state()

    def score(self, sources: Tensor, targets: Tensor) -> Tensor:
        """Logits for `sources` against `targets`, whose shapes broadcast."""
        nodes, edges, events = self.neighbours(torch.cat([sources.ravel(), targets.ravel()]).unique())
        self.positions[nodes] = torch.arange(len(nodes))
        memory, updated = self.memory(nodes)
        ages = self.memory.time_enc((updated[edges[0]] - self.event_times[events]).float())
        embeddings = self.attention(memory, edges, ages)
        hidden = self.source(embeddings[self.positions[sources]]) + self.target(
            embeddings[self.positions[targets]]
        )
        return self.output(hidden.relu()).squeeze(-1)

    def update(self, sources: Tensor, targets: Tensor, times: Tensor) -> None:
        first = self.neighbours.cur_e_id
        self.event_times[first : first + len(times)] = times
        self.memory.update_state(sources, targets, times, torch.zeros(len(times), 1))
        self.neighbours.insert(sources, targets)

    @torch.inference_mode()
    def serve(self, sources: Tensor, targets: Tensor, times: Tensor) -> list[float]:
        scores = self.score(sources, targets).sigmoid()
        self.update(sources, targets, times)
        return scores.tolist()


def serving_tgn(nodes: int, events: int) -> Tgn:
    torch.set_num_threads(1)
    with torch.inference_mode():
        return Tgn(nodes, events).eval()


def columns_of(timeline: "Timeline") -> np.ndarray:
    """[3, events]: sources, targets and seconds."""
    return np.stack(
        [timeline.anchors, timeline.link_targets, (timeline.times - timeline.times[0]) // MICROSECONDS]
    )


def batches(columns: np.ndarray, size: int = BATCH) -> Iterator[tuple[Tensor, ...]]:
    return zip(*(torch.tensor(column, dtype=torch.long).split(size) for column in columns), strict=True)


def train_epoch(tgn: Tgn, optimizer: torch.optim.Optimizer, columns: np.ndarray, pool: Tensor) -> None:
    """One pass over (sources, targets, seconds), with one negative from `pool` for each event."""
    tgn.train()
    tgn.reset()
    for sources, targets, times in batches(columns):
        negatives = pool[torch.randint(len(pool), targets.shape)]
        positive, negative = tgn.score(sources, torch.stack([targets, negatives]))
        loss = nn.functional.softplus(-positive).mean() + nn.functional.softplus(negative).mean()
        tgn.update(sources, targets, times)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        tgn.memory.detach()
