"""Gradient descent on a lesson, stopped early on its validation examples.

The heads take shuffled batches from any part of the stream. The embeddings that they read are recurrent,
so the cell gathers their gradients over many batches and then steps once, back through the whole walk.
Each head keeps the weights with which it did best on validation.
"""

import copy
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from graphtide.events.intensities import EDGE_KINDS
from graphtide.events.network import Network
from graphtide.training.examples import Lesson
from graphtide.training.recipes import recipe_for

BATCH = 128
_EPOCHS = 5
_LEAST_STEPS = 600
_MOST_STEPS = 2400
_ROUNDS = 8
_CELL_STEPS_A_ROUND = 3
_PATIENCE = 3
_LATEST_ODDS = 16.0  # of the last example against the first, since streams drift
_MOST_VALIDATED = 5000
_GRADIENT_LIMIT = 20.0  # loose: clipping the rare heavy negative would bias every rate upward

Weights = dict[str, Tensor]


def planned_steps(examples: int, effort: float) -> int:
    return math.ceil(effort * min(max(_EPOCHS * examples / BATCH, _LEAST_STEPS), _MOST_STEPS))


@torch.no_grad()
def mean_losses(network: Network, table: Tensor, lesson: Lesson, rows: Tensor) -> dict[str, float]:
    totals: dict[str, float] = {}
    for first in range(0, len(rows), 2 * BATCH):
        examples = lesson.examples.take(rows[first : first + 2 * BATCH]).to(table.device)
        for name, loss in recipe_for(network.design).losses(network, table, examples).items():
            totals[name] = totals.get(name, 0.0) + float(loss) / len(rows)
    return totals


class Descent:
    def __init__(self, network: Network, lesson: Lesson, effort: float, generator: torch.Generator) -> None:
        self.network = network
        self.lesson = lesson
        self.generator = generator
        self.recipe = recipe_for(network.design)
        self.steps = planned_steps(len(lesson.training), effort)
        self.rounds = max(round(_ROUNDS * min(effort, 1)), 2)
        self.validation = lesson.validation[:: 1 + len(lesson.validation) // _MOST_VALIDATED]
        # What is validated and kept is a running average of the weights, which is steadier than any one step.
        self.average = copy.deepcopy(network, {id(network.embedder): network.embedder})
        self.weights, self.averaged = (_head_weights(each) for each in (network, self.average))
        self.heads = torch.optim.AdamW(_head_groups(network, len(lesson.training)), fused=True)
        self.cell = torch.optim.Adam(
            [{"params": network.embedder.parameters(), "peak": self.recipe.cell_rate}],
            betas=(0.8, 0.95),
            fused=True,
        )
        self.queue: list[Tensor] = []
        self.step = 0

    def run(self, progress: Callable[[int, int], None]) -> list[dict[str, Any]]:
        """Train the network in place; returns the learning curve."""
        curve: list[dict[str, Any]] = []
        best: dict[str, tuple[float, int, Weights]] = {}
        table = self._table()
        for round_ in range(self.rounds):
            table, training_loss = self._run_round(round_, table, progress)
            parts = mean_losses(self.average, table, self.lesson, self.validation)
            curve.append(
                {
                    "stage": "events",
                    "step": self.step,
                    "training_loss": training_loss,
                    "validation_loss": sum(parts.values()) if parts else training_loss,
                    "parts": parts,
                }
            )
            for name, loss in parts.items():
                if name not in best or loss < best[name][0]:
                    best[name] = loss, round_, copy.deepcopy(self.average.get_submodule(name).state_dict())
            if best and all(round_ - when >= _PATIENCE for _, when, _ in best.values()):
                break
        self._keep_best({name: weights for name, (_, _, weights) in best.items()}, parts, table)
        progress(self.steps, self.steps)
        return curve

    @torch.no_grad()
    def _keep_best(self, earlier: dict[str, Weights], latest: dict[str, float], table: Tensor) -> None:
        """The embeddings have moved since a head was at its best, so those weights are judged again."""
        torch._foreach_copy_(self.weights, self.averaged)
        for name, weights in earlier.items():
            self.average.get_submodule(name).load_state_dict(weights)
        for name, loss in mean_losses(self.average, table, self.lesson, self.validation).items():
            if not latest[name] <= loss:
                self.network.get_submodule(name).load_state_dict(earlier[name])

    def _run_round(
        self, round_: int, table: Tensor, progress: Callable[[int, int], None]
    ) -> tuple[Tensor, float]:
        trained = []
        for cell_step in range(round_ * _CELL_STEPS_A_ROUND, (round_ + 1) * _CELL_STEPS_A_ROUND):
            gathering = table.detach()
            gathering.grad = torch.zeros_like(table) if table.requires_grad else None
            while self.step < self.steps * (cell_step + 1) / (self.rounds * _CELL_STEPS_A_ROUND):
                trained.append(self._step_heads(gathering))
            # The last round is the heads' alone, to settle on the final embeddings.
            if gathering.grad is not None and round_ < self.rounds - 1:
                table = self._step_cell(table, gathering.grad)
            progress(self.step, self.steps)
        return table, sum(trained) / max(len(trained), 1)

    def _table(self) -> Tensor:
        with torch.set_grad_enabled(self.network.design.uses_embeddings):
            return self.network.embedder(self.lesson.inputs)

    def _set_rate(self, optimiser: torch.optim.Optimizer) -> None:
        done = self.step / self.steps
        for group in optimiser.param_groups:
            group["lr"] = group["peak"] * min(0.1 + done * 30, 1) * (1 - 0.9 * done)

    def _step_heads(self, table: Tensor) -> float:
        if not self.queue:
            training = self.lesson.training
            odds = torch.linspace(1, _LATEST_ODDS, len(training))
            drawn = torch.multinomial(odds, 64 * BATCH, replacement=True, generator=self.generator)
            self.queue = list(training[drawn].split(BATCH))
        examples = self.lesson.examples.take(self.queue.pop()).to(table.device)
        parts = self.recipe.losses(self.network, table, examples)
        loss = torch.stack(list(parts.values())).sum() / BATCH
        loss.backward()
        nn.utils.clip_grad_norm_(self.weights, _GRADIENT_LIMIT, foreach=True)
        self._set_rate(self.heads)
        self.heads.step()
        self.heads.zero_grad()
        self.step += 1
        with torch.no_grad():
            torch._foreach_lerp_(self.averaged, self.weights, min(8 / self.step, 1))
        return float(loss.detach())

    def _step_cell(self, table: Tensor, gradient: Tensor) -> Tensor:
        table.backward(gradient)
        nn.utils.clip_grad_norm_(self.network.embedder.parameters(), 1.0)
        self._set_rate(self.cell)
        self.cell.step()
        self.cell.zero_grad()
        return self._table()


def _head_weights(network: Network) -> list[Tensor]:
    return [weights for name, weights in network.named_parameters() if not name.startswith("embedder.")]


def _head_groups(network: Network, examples: int) -> list[dict[str, Any]]:
    """Pairs and waits would memorise who did what and when. The other heads must fit rare kinds."""
    recipe = recipe_for(network.design)
    strong = min(800 / planned_steps(examples, 1), 0.7)
    of_edges = tuple(f"pair_scores.{kind.name}." for kind in EDGE_KINDS)
    groups: dict[tuple[float, float], list[Tensor]] = {}
    for name, weights in network.named_parameters():
        if not name.startswith("embedder."):
            decay = strong if name.startswith(("pair_scores.", "waits.")) else 0.05
            peak = recipe.edge_rate if name.startswith(of_edges) else recipe.head_rate
            groups.setdefault((decay * (weights.ndim > 1), peak), []).append(weights)
    return [{"params": each, "weight_decay": decay, "peak": peak} for (decay, peak), each in groups.items()]
