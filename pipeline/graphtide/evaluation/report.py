"""An evaluation as one HTML page that loads nothing from elsewhere."""

from html import escape
from itertools import groupby

from graphtide.evaluation.charts import Series, bar_chart, line_chart
from graphtide.evaluation.results import Calibration, Evaluation, Measure
from graphtide.evaluation.verdicts import best_rule, meaning_of, overall, verdict

_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2530 }
body { max-width: 1080px; margin: 2rem auto; padding: 0 1rem }
h1 { margin-bottom: 0; overflow-wrap: anywhere } h2 { margin-top: 2rem } p { color: #566270; margin: .3rem 0 }
section { display: grid; grid-template-columns: repeat(auto-fill, minmax(310px, 1fr)); gap: 1rem }
section { margin-top: 1rem }
figure { margin: 0; padding: .8rem; border: 1px solid #dde3ea; border-radius: 8px; overflow-wrap: anywhere }
figure p { font-size: 13px } figcaption { font-weight: 600 }
svg { width: 100%; font-size: 11px; fill: #1c2530 }
table { border-collapse: collapse; margin-top: .6rem; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .8rem .3rem 0; border-bottom: 1px solid #dde3ea; text-align: left }
td:first-child { overflow-wrap: anywhere; min-width: 6rem } small { display: block; color: #566270 }
"""


def render_report(evaluation: Evaluation, title: str, subtitle: str = "") -> str:
    sections = [
        (
            "Accuracy",
            "The model beside simple rules, on events after its training period. Whiskers are 95% intervals.",
            list(map(_accuracy, evaluation.measures.values())),
        ),
        (
            "Calibration",
            "Points on the diagonal mean that a stated probability can be taken at its word.",
            list(map(_calibration, evaluation.calibrations)),
        ),
        (
            "Learning curve",
            "Training stops when the loss on validation events no longer falls.",
            _learning_curves(evaluation),
        ),
    ]
    body = "".join(
        f"<h2>{heading}</h2><p>{text}</p><section>{''.join(figures)}</section>"
        for heading, text, figures in sections
        if figures
    )
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(title)}</title><style>{_STYLE}</style>"
        f"<h1>{escape(title)}</h1><p>{escape(subtitle)}</p>{_summary(list(evaluation.measures.values()))}{body}</html>\n"
    )


def _summary(measures: list[Measure]) -> str:
    headings = "".join(f"<th>{each}</th>" for each in ("Measure", "Model", "Best simple rule", "Verdict"))
    rows = "".join(map(_summary_row, measures))
    return f"<h2>Summary</h2><p>{overall(measures)}</p><table><tr>{headings}</tr>{rows}</table>"


def _summary_row(measure: Measure) -> str:
    value, low, high, _ = measure.estimate
    rule = best_rule(measure)
    cells = [
        escape(meaning_of(measure).title),
        f"{value:.3g}<small>{low:.3g} to {high:.3g}</small>",
        f"{rule[1]:.3g}<small>{escape(rule[0])}</small>" if rule else "",
        verdict(measure),
    ]
    return f"<tr>{''.join(f'<td>{cell}</td>' for cell in cells)}</tr>"


def _figure(caption: str, chart: str, *remarks: str) -> str:
    paragraphs = "".join(f"<p>{escape(remark)}</p>" for remark in remarks if remark)
    return f"<figure><figcaption>{escape(caption)}</figcaption>{chart}{paragraphs}</figure>"


def _accuracy(measure: Measure) -> str:
    value, low, high, samples = measure.estimate
    meaning = meaning_of(measure)
    chart = bar_chart([("graphtide", value), *measure.baselines.items()], (low, high))
    return _figure(
        meaning.title,
        chart,
        meaning.text,
        "; ".join(filter(None, [measure.name, f"{samples:,} samples", measure.note])),
    )


def _calibration(calibration: Calibration) -> str:
    ideal = Series("ideal", [0, 1], [0, 1], guide=True)
    chart = line_chart(
        [Series("model", calibration.stated, calibration.observed), ideal], "stated", "observed"
    )
    return _figure(calibration.title, chart)


def _learning_curves(evaluation: Evaluation) -> list[str]:
    figures = []
    for stage, group in groupby(evaluation.learning_curve, key=lambda point: point["stage"]):
        points = list(group)
        steps = [point["step"] for point in points]
        series = [
            Series(name, steps, [point[f"{name}_loss"] for point in points])
            for name in ("validation", "training")
        ]
        figures.append(_figure(str(stage), line_chart(series, "step", "loss")))
    return figures
