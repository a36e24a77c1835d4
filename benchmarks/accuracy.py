"""The accuracy table and the ablation, from a folder of the public files."""

import statistics
from pathlib import Path
from typing import get_args

from harness import DATA_SETS, DataSet, Table, add_period, note, parser, read, show

from graphtide.config.options import Preset
from graphtide.evaluation import Evaluation, Measure, evaluate
from graphtide.evaluation.verdicts import best_rule
from graphtide.evaluation.whole_file import BELIEF_MEASURES
from graphtide.training import TrainingSettings

RANKING = ("mrr", "ap", "search_recall")
RECOMMENDING = ("new_partner_mrr", "listed_hits", "queried_hits")
WAITS = ("wait_mae", "wait_coverage")
MEASURED = {
    "uci": (*RANKING, *RECOMMENDING, *WAITS),
    "wikipedia": (*RANKING, *RECOMMENDING, *WAITS),
    "enron": RANKING,
    "bitcoin-otc": (*RANKING, *RECOMMENDING, "attribute_rmse", "belief_auc"),
    "yelpchi": ("mrr", *RECOMMENDING),
    "cow-states": ("attribute_rmse",),
    "routing": ("deletion_auc",),
    "parliament": ("mrr", "deletion_auc", "attribute_rmse"),
    "icews14": RANKING,
    "highschool": ("macro_f1",),
    "hospital": ("macro_f1",),
    "mail": ("macro_f1",),
    "cards": ("belief_ap",),
}
ABLATED = {
    "uci": ("mrr", "ap", "wait_mae"),
    "wikipedia": ("wait_mae",),
    "bitcoin-otc": ("mrr",),
    "routing": ("deletion_auc",),
}


def measure_file(
    folder: Path, name: str, preset: Preset, seed: int, measures: list[str], **protocol: object
) -> Evaluation:
    note(f"{name}, preset {preset}, seed {seed}")
    data_set = DATA_SETS.get(name, DataSet())
    return evaluate(
        read(folder / f"{name}.csv.gz", labelled=any(each in BELIEF_MEASURES for each in measures)),
        TrainingSettings(preset=preset, seed=seed),
        measures,
        test_from=data_set.test_from,
        label_delay=data_set.label_delay,
        **protocol,
    )


def over_seeds(runs: list[Measure]) -> dict[str, object]:
    """The spread is the standard deviation between seeds. The interval is the first seed's."""
    values = [run.value for run in runs]
    first = runs[0]
    rule = best_rule(first)
    return {
        "graphtide": statistics.mean(values),
        "spread": statistics.stdev(values) if len(values) > 1 else "one seed",
        "95% interval": f"{first.estimate.low:.3f} to {first.estimate.high:.3f}",
        "best baseline": rule[0] if rule else "",
        "baselines": ", ".join(f"{name} {figure:.3f}" for name, figure in first.baselines.items()),
        "samples": first.estimate.samples,
    }


def main() -> None:
    options = parser(__doc__)
    options.add_argument("folder", type=Path)
    options.add_argument("--files", nargs="+", choices=MEASURED, default=list(MEASURED))
    options.add_argument(
        "--presets", nargs="+", choices=get_args(Preset), default=["paper", "embeddings", "history", "full"]
    )
    options.add_argument("--every", type=int, help="rank each n-th event only, for a quick look")
    options.add_argument("--measures", nargs="+", help="only these, of each file's")
    options.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    add_period(options)
    given = options.parse_args()
    accuracy: Table = {}
    ablation: Table = {}
    for name in given.files:
        for preset in (each for each in given.presets if each == "full" or name in ABLATED):
            of_file = (MEASURED if preset == "full" else ABLATED)[name]
            measures = [each for each in of_file if each in (given.measures or of_file)]
            runs = [
                measure_file(
                    given.folder, name, preset, seed, measures, period=given.period, every=given.every
                )
                for seed in (given.seeds if measures else [])
            ]
            for measure in runs[0].measures if runs else ():
                row = f"{measure}, {name}"
                figures = over_seeds([run.measures[measure] for run in runs])
                note(f"  {measure} {figures['graphtide']:.4f}")
                if preset == "full":
                    accuracy[row] = figures
                if measure in ABLATED.get(name, ()):
                    cells = {preset: figures["graphtide"], f"{preset} spread": figures["spread"]}
                    ablation.setdefault(row, {}).update(cells)
    for table in (
        [{"accuracy": accuracy, "ablation": ablation}] if given.json else filter(None, (accuracy, ablation))
    ):
        show(table, given.json)


if __name__ == "__main__":
    main()
