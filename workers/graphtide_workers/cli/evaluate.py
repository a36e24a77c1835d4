"""`graphtide evaluate`."""

import json
import re
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from graphtide.config.options import Preset
from graphtide_workers.cli.inputs import (
    Config,
    File,
    FileFlags,
    History,
    Verdicts,
    prepare_models,
    seconds,
    with_file_flags,
)
from graphtide_workers.cli.terminal import note, print_table, progress_bars

if TYPE_CHECKING:
    from graphtide.evaluation import Evaluation


@with_file_flags
def evaluate(
    file: File,
    flags: FileFlags,
    history: History = None,
    truth: Annotated[
        Path | None, typer.Option(metavar="FILE", help="0 or 1 for each row of FILE: is it an anomaly?")
    ] = None,
    verdicts: Verdicts = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as one JSON object.")] = False,
    report: Annotated[Path | None, typer.Option(metavar="HTML", help="Write a page with plots.")] = None,
    measure: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Only this measure, such as mrr. May be repeated."),
    ] = None,
    test_from: Annotated[
        str,
        typer.Option(metavar="SHARE|DATE", help="Where testing starts: a quantile of time, or an ISO date."),
    ] = "0.85",
    every: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=1, help="Rank only each N-th event. Default: all, unless FILE is huge."
        ),
    ] = None,
    model: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Measure this model, trained before the test period.")
    ] = None,
    budget: Annotated[
        str | None,
        typer.Option(
            metavar="N/SPAN", help="Reviews that you can do, such as 100/d: adds a threshold for them."
        ),
    ] = None,
    effort: Annotated[float, typer.Option(min=0.01, help="Scales how long to train.")] = 1.0,
    preset: Annotated[Preset, typer.Option(help="Which model to train.")] = "full",
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same figures.")] = 0,
    device: Annotated[str, typer.Option(help="Where to train, such as cpu or cuda.")] = "cpu",
    config: Config = None,
) -> None:
    """Train on the start of FILE and measure on its end, beside simple baselines.

    Reports every measure that applies: next partners, waits, deletions, attributes, anomalies (with --truth)
    and beliefs (with --labels).
    """
    from graphtide import evaluation
    from graphtide.evaluation.report import render_report
    from graphtide.files import read_truth, read_verdicts
    from graphtide.model import Model
    from graphtide.training import TrainingSettings

    if report and (report.is_dir() or not report.parent.is_dir() or report.suffix not in (".html", ".htm")):
        raise typer.BadParameter("name an .html file in a folder that exists", param_hint="--report")
    prepare_models(config)
    start = _share_or_date(test_from)
    reviews = _reviews_a_day(budget) if budget else None
    trained = Model.load(model) if model else None
    events = flags.read(file, trained.ontology if trained else None, history=history)
    with progress_bars() as progress:
        results = evaluation.evaluate(
            events,
            TrainingSettings(preset=preset, seed=seed, device=device, effort=effort),
            measure or evaluation.MEASURES,
            test_from=start,
            every=every,
            truth=read_truth(truth) if truth else None,
            verdicts=read_verdicts(verdicts, events.ontology.columns) if verdicts else None,
            budget=reviews,
            model=trained,
            progress=progress,
        )
    if as_json:
        print(json.dumps(results.figures(), indent=2))
    else:
        _print_measures(results)
    if report:
        details = f"{len(events):,} rows, tested from {test_from}. Preset {preset}, seed {seed}."
        report.write_text(render_report(results, f"graphtide on {file.name}", details), encoding="utf-8")
        note(f"Wrote {report}")


def _reviews_a_day(text: str) -> float:
    given = re.fullmatch(r"(\d+(?:\.\d+)?)/([smhd])", text.strip().lower())
    if not given or not float(given[1]):
        raise typer.BadParameter("write it like 100/d or 5/h", param_hint="--budget")
    return float(given[1]) * seconds("1d") / seconds(f"1{given[2]}")


def _share_or_date(text: str) -> float | datetime:
    try:
        return float(text) if text.replace(".", "", 1).isdecimal() else datetime.fromisoformat(text)
    except ValueError:
        raise typer.BadParameter("write it like 0.85 or 2026-05-01", param_hint="--test-from") from None


def _print_measures(results: "Evaluation") -> None:
    rows = []
    for measure in results.measures.values():
        value, low, high, samples = measure.estimate
        baselines = ", ".join(f"{name} {figure:.3f}" for name, figure in measure.baselines.items())
        name = f"{measure.name} ({measure.note})" if measure.note else measure.name
        rows.append((name, f"{value:.4f}", f"{low:.3f} to {high:.3f}", baselines, f"{samples:,}"))
    print_table(("measure", "graphtide", "95% interval", "baselines", "samples"), rows)
