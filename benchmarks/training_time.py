"""CPU seconds of training until graphtide reaches the MRR that TGN ends with. Measuring is not counted."""

import time
from pathlib import Path

import numpy as np
import tgn
import torch
from harness import Table, add_period, cpu_seconds, note, parser, quick_model, read, show

from graphtide.evaluation import fit, measure
from graphtide.evaluation.timeline import Timeline
from graphtide.evaluation.trials import Scorecard, Trials
from graphtide.training import TrainingSettings

EFFORTS = (0.01, 0.03, 0.1, 0.3, 1.0)


@torch.no_grad()
def tgn_mrr(peer: tgn.Tgn, trials: Trials, first: int) -> float:
    """Goes on from row `first` in its usual batches, so it has not seen earlier events of the same batch."""
    peer.eval()
    card, candidates = Scorecard(trials), torch.from_numpy(trials.candidates)
    for sources, targets, times in tgn.batches(
        tgn.columns_of(trials.timeline)[:, first : trials.rows[-1] + 1]
    ):
        chosen = range(*np.searchsorted(trials.rows, [first, first + len(times)]))
        scores = peer.score(torch.from_numpy(trials.sources[chosen])[:, None], candidates[None])
        for trial, row in zip(chosen, scores.numpy(), strict=True):
            card.record(trial, row)
        peer.update(sources, targets, times)
        first += len(times)
    return card.mrr().value


def train_tgn(trials: Trials, epochs: int) -> dict[str, float]:
    timeline = trials.timeline
    torch.manual_seed(0)
    peer, end = tgn.Tgn(len(timeline.entities), len(timeline.times)), timeline.split()["validation"].start
    optimizer = torch.optim.Adam(peer.parameters(), tgn.LEARNING_RATE)
    columns, pool, seconds = tgn.columns_of(timeline)[:, :end], torch.from_numpy(trials.candidates), 0.0
    for epoch in range(epochs):
        seconds += cpu_seconds(lambda: tgn.train_epoch(peer, optimizer, columns, pool))
        note(f"TGN, epoch {epoch + 1}: {seconds:.0f} CPU seconds")
    return {"mrr": tgn_mrr(peer, trials, end), "cpu_seconds": seconds}


def main() -> None:
    options = parser(__doc__, events=160_000)
    options.add_argument("file", type=Path, help="two-party events, such as wikipedia")
    options.add_argument("--epochs", type=int, default=15, help="of TGN")
    options.add_argument("--every", type=int, default=10, help="rank each n-th event")
    add_period(options)
    given = options.parse_args()
    timeline = Timeline(read(given.file).slice(0, given.events))
    peer = train_tgn(Trials(timeline, timeline.split()[given.period], given.every), given.epochs)
    table: Table = {f"TGN, {given.epochs} epochs": peer}
    quick_model(timeline.events.slice(0, 1000))
    for effort in EFFORTS:
        start = time.process_time()
        model = fit(timeline, settings=TrainingSettings(effort=effort))
        seconds = time.process_time() - start
        mrr = measure(model, timeline, ["mrr"], period=given.period, every=given.every, baselines=False)[
            "mrr"
        ]
        table[f"graphtide, effort {effort}"] = {
            "mrr": mrr,
            "cpu_seconds": seconds,
            "share": seconds / peer["cpu_seconds"],
        }
        if mrr >= peer["mrr"]:
            break
    show(table, given.json)


if __name__ == "__main__":
    main()
