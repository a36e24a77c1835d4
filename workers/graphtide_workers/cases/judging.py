"""A verdict on a case."""

from typing import TYPE_CHECKING

from graphtide.client.publisher import Publisher
from graphtide.config.settings import Settings
from graphtide_schemas.cases import Case

if TYPE_CHECKING:  # a verdict on an event needs no database
    from graphtide.store.cases import Cases


def judge(settings: Settings, cases: "Cases", case_id: str, verdict: str | None) -> Case:
    """Sends it for each event that the case keeps; None withdraws it. Returns the case as it was judged.

    The case is marked last, so one that shows a verdict has had it delivered. Repeating it does no harm.
    """
    case = cases.get(case_id)
    with Publisher(settings) as publisher:
        for alert in case.alerts:
            publisher.verdict(alert.event_id, verdict)
    cases.note_verdict(case, verdict)
    return case
