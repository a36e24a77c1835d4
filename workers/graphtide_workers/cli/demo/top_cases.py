"""The demo's last word: its most severe cases, and the planted attacks that they hold."""

from contextlib import closing

from graphtide.config.settings import Settings
from graphtide.simulate.recording import Attack
from graphtide.store.case_filing import CASES_KEPT
from graphtide.store.cases import CaseFilter
from graphtide_schemas.cases import Case
from graphtide_workers.cases.filing import file_all
from graphtide_workers.cli.cases import case_row
from graphtide_workers.cli.terminal import print_table
from graphtide_workers.control.pipeline import Pipeline

CASES_SHOWN = 10


def worker_cases(settings: Settings) -> list[Case]:
    with closing(Pipeline.existing(settings)) as pipeline:
        file_all(pipeline)
        return pipeline.store.cases.page(CaseFilter(), CASES_KEPT, with_alerts=True).cases


def print_top_cases(cases: list[Case], attacks: dict[str, Attack]) -> None:
    """`attacks` are by event id."""

    def held(some: list[Case]) -> set[Attack]:
        return {attacks[each.event_id] for case in some for each in case.alerts if each.event_id in attacks}

    top = cases[:CASES_SHOWN]
    headings = ["severity", "entity", "alerts", "reason", *["planted"] * bool(attacks)]
    rows = []
    for case in top:
        row = case_row(case)
        planted = ", ".join(sorted({attack.kind for attack in held([case])})) or "-"
        rows.append([row.severity, row.entity, row.alerts, row.reason, planted][: len(headings)])
    if top:
        print_table(
            headings,
            rows,
            f"The {len(top)} most severe of {len(cases):,} cases, from the whole stream, training too",
        )
    else:
        print("No event was unusual or risky enough for a case.")
    if attacks:
        print(
            f"{sum(bool(held([case])) for case in top)} of these {len(top)} cases hold a planted attack. "
            f"Of the {len(set(attacks.values()))} attacks, they hold {len(held(top))}, "
            f"and all {len(cases):,} cases hold {len(held(cases))}."
        )
