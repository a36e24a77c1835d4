"""On `logins`, where each planted story ranks among the cases, and into how many it falls."""

from pathlib import Path

import polars as pl
from harness import BATCH, PEERS_WORK, parser, show

from graphtide.config.cases import CaseOptions
from graphtide.engine import Engine
from graphtide.files import read_events
from graphtide.store.case_filing import CASES_KEPT
from graphtide.store.cases import CaseFilter
from graphtide.training import TrainingSettings, train
from graphtide_workers.cases.offline import cases_of

ROLES = ("user", "from_host:host", "to_host:host")
TRAINED_SHARE = 0.66


def main() -> None:
    options = parser(__doc__)
    options.add_argument("folder", type=Path)
    options.add_argument("--seed", type=int, default=0)
    given = options.parse_args()
    file = read_events(given.folder / "logins.csv.gz", roles=ROLES)
    events = file.slice(0, len(file))
    stories = pl.read_csv(given.folder / "logins.stories.csv.gz")["story"]
    story_of = dict(zip(events["event_id"].to_pylist(), stories, strict=True))

    model = train(
        events[: int(TRAINED_SHARE * len(events))], file.ontology, TrainingSettings(seed=given.seed)
    )
    engine = Engine(model, PEERS_WORK)
    with cases_of(map(engine.process, file.batches(BATCH)), CaseOptions(), file.ontology) as stored:
        cases = stored.page(CaseFilter(), CASES_KEPT, with_alerts=True).cases

    table = {}
    for story in sorted(set(stories) - {"ordinary"}):
        ranks = [
            rank
            for rank, case in enumerate(cases, 1)
            if any(story_of[alert.event_id] == story for alert in case.alerts)
        ]
        table[story] = {"best rank": min(ranks, default="none"), "cases": len(ranks)}
    show(table | {"all": {"cases": len(cases)}}, given.json)


if __name__ == "__main__":
    main()
