"""Gradient descent on a lesson, stopped early on its validation examples.

The heads take shuffled batches from any part of the stream. The embeddings that they read are recurrent,
so the cell gathers their gradients over many batches and then steps once, back through the whole tape.
"""

import copy
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from graphtide.events.network import Network
from graphtide.training.examples import Lesson
from graphtide.training.losses import losses

BATCH = 128
_HEAD_RATE, _CELL_RATE, _WEIGHT_DECAY = 4e-3, 2e-2, 0.05
_EPOCHS, _LEAST_STEPS, _MOST_STEPS = 6, 600, 4000
_ROUNDS, _CELL_STEPS_A_ROUND, _PATIENCE = 10, 5, 4
_MOST_VALIDATED = 6000


def planned_steps(examples: int, effort: float) -> int:
    return math.ceil(effort * min(max(_EPOCHS * examples / BATCH, _LEAST_STEPS), _MOST_STEPS))


def mean_losses(network: Network, table: Tensor, lesson: Lesson, rows: Tensor) -> dict[str, float]:
    totals: dict[str, float] = {}
    with torch.no_grad():
        for part in rows.split(4 * BATCH):
            for name, loss in losses(network, table, lesson.examples.take(part).to(table.device)).items():
                totals[name] = totals.get(name, 0.0) + float(loss) / len(rows)
    return totals


class Descent:
    def __init__(self, network: Network, lesson: Lesson, effort: float, generator: torch.Generator) -> None:
        self.network, self.lesson, self.generator = network, lesson, generator
        self.steps = planned_steps(len(lesson.training), effort)
        self.rounds = max(round(_ROUNDS * min(effort, 1)), 2)
        self.cell_steps = self.rounds * _CELL_STEPS_A_ROUND
        heads = [weights for name, weights in network.named_parameters() if not name.startswith("embedder.")]
        groups = [
            {"params": [weights for weights in heads if weights.ndim > 1]},
            {"params": [weights for weights in heads if weights.ndim <= 1], "weight_decay": 0},
        ]
        self.heads = torch.optim.AdamW(groups, _HEAD_RATE, weight_decay=_WEIGHT_DECAY, fused=True)
        self.cell = torch.optim.Adam(network.embedder.parameters(), _CELL_RATE, betas=(0.8, 0.95), fused=True)
        self.queue: list[Tensor] = []
        self.step = 0

    def run(self, progress: Callable[[int, int], None]) -> list[dict[str, Any]]:
        """Leaves the network with the weights that did best on validation; returns the learning curve."""
        network, lesson = self.network, self.lesson
        validation = lesson.validation[:: 1 + len(lesson.validation) // _MOST_VALIDATED]
        curve: list[dict[str, Any]] = []
        best, best_loss, best_round = copy.deepcopy(network.state_dict()), math.inf, 0
        table = self._table()
        for round_ in range(self.rounds):
            trained = []
            for cell_step in range(round_ * _CELL_STEPS_A_ROUND, (round_ + 1) * _CELL_STEPS_A_ROUND):
                leaf = table.detach().requires_grad_(table.requires_grad)
                while self.step < self.steps * (cell_step + 1) / self.cell_steps:
                    trained.append(self._step_heads(leaf))
                table = self._step_cell(table, leaf)
                progress(self.step, self.steps)
            training_loss = sum(trained) / max(len(trained), 1)
            parts = mean_losses(network, table, lesson, validation)
            loss = sum(parts.values()) if parts else training_loss
            curve.append(
                {
                    "stage": "events",
                    "step": self.step,
                    "training_loss": training_loss,
                    "validation_loss": loss,
                    "parts": parts,
                }
            )
            if loss < best_loss:
                best, best_loss, best_round = copy.deepcopy(network.state_dict()), loss, round_
            elif round_ - best_round >= _PATIENCE:
                break
        network.load_state_dict(best)
        progress(self.steps, self.steps)
        return curve

    def _table(self) -> Tensor:
        with torch.set_grad_enabled(self.network.design.uses_embeddings):
            return self.network.embedder(self.lesson.script)

    def _set_rate(self, optimiser: torch.optim.Optimizer, peak: float) -> None:
        done = self.step / self.steps
        for group in optimiser.param_groups:
            group["lr"] = peak * min(0.1 + done * 30, 1) * (1 - 0.98 * done)

    def _step_heads(self, table: Tensor) -> float:
        if not self.queue:
            training = self.lesson.training
            self.queue = list(training[torch.randperm(len(training), generator=self.generator)].split(BATCH))
        parts = losses(self.network, table, self.lesson.examples.take(self.queue.pop()).to(table.device))
        loss = torch.stack(list(parts.values())).sum() / BATCH
        loss.backward()
        for name in parts:
            # A heavily weighted negative now and then gives one head a gradient far beyond the usual.
            nn.utils.clip_grad_norm_(self.network.get_submodule(name).parameters(), 2.0, foreach=True)
        self._set_rate(self.heads, _HEAD_RATE)
        self.heads.step()
        self.heads.zero_grad()
        self.step += 1
        return float(loss.detach())

    def _step_cell(self, table: Tensor, leaf: Tensor) -> Tensor:
        if leaf.grad is None:
            return table
        table.backward(leaf.grad.to_dense())
        nn.utils.clip_grad_norm_(self.network.embedder.parameters(), 1.0)
        self._set_rate(self.cell, _CELL_RATE)
        self.cell.step()
        self.cell.zero_grad()
        return self._table()
