"""The accuracy table and the ablation, from a folder of the public files."""

from pathlib import Path
from typing import get_args

from harness import DATA_SETS, DataSet, Table, add_period, note, parser, read, show

from graphtide.config.options import Preset
from graphtide.evaluation import Evaluation, evaluate
from graphtide.evaluation.whole_file import BELIEF_MEASURES
from graphtide.files import read_truth
from graphtide.training import TrainingSettings

RANKING, WAITS = ("mrr", "ap", "search_recall"), ("wait_mae", "wait_coverage")
MEASURED = {
    "uci": (*RANKING, *WAITS),
    "wikipedia": (*RANKING, *WAITS, "anomaly_auc"),
    "enron": RANKING,
    "bitcoin-otc": (*RANKING, "attribute_rmse", "belief_auc"),
    "bitcoin-otc-slade": ("anomaly_auc",),
    "routing": ("deletion_auc",),
    "parliament": ("mrr", "deletion_auc", "attribute_rmse"),
    "icews14": RANKING,
    "darpa": ("anomaly_auc",),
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


def measure_file(folder: Path, name: str, preset: Preset, seed: int, **protocol: object) -> Evaluation:
    note(f"{name}, preset {preset}")
    data_set = DATA_SETS.get(name, DataSet())
    measures = (MEASURED if preset == "full" else ABLATED)[name]
    return evaluate(
        read(folder / f"{name}.csv.gz", labelled=any(each in BELIEF_MEASURES for each in measures)),
        TrainingSettings(preset=preset, seed=seed),
        measures,
        test_from=data_set.test_from,
        truth=read_truth(folder / f"{name}.truth.csv.gz") if "anomaly_auc" in measures else None,
        label_delay=data_set.label_delay,
        **protocol,
    )


def main() -> None:
    options = parser(__doc__)
    options.add_argument("folder", type=Path)
    options.add_argument("--files", nargs="+", choices=MEASURED, default=list(MEASURED))
    options.add_argument(
        "--presets", nargs="+", choices=get_args(Preset), default=["paper", "embeddings", "history", "full"]
    )
    options.add_argument("--every", type=int, help="rank each n-th event only, for a quick look")
    options.add_argument("--seed", type=int, default=0)
    add_period(options)
    given = options.parse_args()
    accuracy: Table = {}
    ablation: Table = {}
    for name in given.files:
        for preset in (each for each in given.presets if each == "full" or name in ABLATED):
            results = measure_file(
                given.folder, name, preset, given.seed, period=given.period, every=given.every
            )
            for measure in results.measures.values():
                row, (value, low, high, samples) = f"{measure.name}, {name}", measure.estimate
                note(f"  {measure.name} {value:.4f}")
                if preset == "full":
                    baselines = ", ".join(
                        f"{rule} {figure:.3f}" for rule, figure in measure.baselines.items()
                    )
                    interval = f"{low:.3f} to {high:.3f}"
                    accuracy[row] = {
                        "graphtide": value,
                        "95% interval": interval,
                        "baselines": baselines,
                        "samples": samples,
                    }
                if measure.name in ABLATED.get(name, ()):
                    ablation.setdefault(row, {})[preset] = value
    for table in (
        [{"accuracy": accuracy, "ablation": ablation}] if given.json else filter(None, (accuracy, ablation))
    ):
        show(table, given.json)


if __name__ == "__main__":
    main()
