"""From the database to the cases topic, exactly once.

Each change to a case has a revision. A Kafka transaction commits the changed cases with the revision that
they lead up to. The database learns it afterwards, and so knows it when Kafka has dropped the offset.
"""

from graphtide.cases.encoding import fit_case
from graphtide.client.registry import framing_for
from graphtide.config.settings import Settings
from graphtide.store.case_filing import CaseFiling
from graphtide_workers.kafka.limits import record_limits
from graphtide_workers.kafka.offsets import Offsets, with_note
from graphtide_workers.kafka.transactions import Transactions

_CASES_IN_A_TRANSACTION = 20


class Announcer:
    """Making one fences the one before. Cases outlive generations, so its names have no number."""

    def __init__(self, settings: Settings, filing: CaseFiling) -> None:
        self._topics = settings.topics
        self._filing = filing
        self._framing = framing_for(settings)
        name = settings.topics.named("case-keeper")
        limits = record_limits(settings.kafka, [self._topics.cases])
        self._transactions = Transactions(settings.kafka, name, limits)
        self._offsets = Offsets(settings.kafka, name)
        self._announced: int | None = None

    def announce_some(self) -> bool:
        """Returns whether more are waiting."""
        progress = self._filing.progress()
        place = (self._topics.alerts, 0)
        if self._announced is None:
            (committed,) = self._offsets.read([place])
            self._announced = max(progress.announced, committed.note.get(progress.run, 0) if committed else 0)
        changed, revision = self._filing.changed_since(self._announced, _CASES_IN_A_TRANSACTION)
        if changed:
            topic = self._topics.cases
            keys = [case.case_id.encode() for case in changed]
            values = [fit_case(case, self._framing, self._transactions.limits[topic]) for case in changed]
            self._transactions.begin()
            self._transactions.send_keyed(topic, keys, values)
            offset = with_note(*place, progress.position, {progress.run: revision})
            self._transactions.commit([offset], self._offsets.group_metadata)
        self._announced = revision
        self._filing.note_announced(revision)
        return len(changed) == _CASES_IN_A_TRANSACTION

    def close(self) -> None:
        self._transactions.close()
        self._offsets.close()
