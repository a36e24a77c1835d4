"""Alerts to test with, and the check that a pipeline's cases are right."""

import tempfile
from collections import defaultdict
from contextlib import closing
from datetime import timedelta
from itertools import pairwise

from graphtide.cases.alerts import alert_rows
from graphtide.store.case_filing import CaseFiling, Logged
from graphtide.store.cases import CaseFilter, Cases
from graphtide.store.database import Database
from graphtide_schemas.cases import Alert, CaseState
from graphtide_schemas.codec import decode, encode
from graphtide_schemas.kinds import Entity, Kind
from graphtide_schemas.records import Participant
from graphtide_schemas.verdicts import VERDICT_TARGET
from graphtide_workers.cases.filing import file_all
from graphtide_workers.cases.keeper import CaseKeeper
from graphtide_workers.kafka.limits import KAFKA_DEFAULT_BYTES
from graphtide_workers.runtime.status import KeeperStatus
from tests.support.records import NOON
from tests.support.topics import read_messages
from tests.support.workers import read_predictions


def alert(about, *others, hours=0.0, severity=3.0, event_id="e", flags=()):
    entities = tuple(Participant("party", "node", each) for each in (*others, about))
    time = NOON + timedelta(hours=hours)
    about = Entity("node", about)
    anomaly = 1 - 10**-severity
    return Alert(event_id, time, Kind.INTERACTION, "", entities, {}, about, severity, anomaly, flags=flags)


def every_case(cases):
    pages = (cases.page(CaseFilter(state), 10_000, with_alerts=True) for state in CaseState)
    return {case.case_id: case for page in pages for case in page.cases}


def announcements(settings):
    """By case, its records on the cases topic."""
    found = defaultdict(list)
    for message in read_messages(settings, settings.topics.cases):
        found[message.key().decode()].append(decode(message.value()))
    return found


def verdicts_sent(settings):
    labels = [decode(each.value()) for each in read_messages(settings, settings.topics.labels)]
    return [(each.entity.id, each.value) for each in labels if each.target == VERDICT_TARGET]


def assert_cases_exactly_once(pipeline):
    """Call when the workers have drained and stopped, and before any verdict. Returns the cases."""
    settings = pipeline.settings
    keeper = CaseKeeper(pipeline, KeeperStatus(), None)  # for what the last one had not come to
    file_all(pipeline)
    keeper.step()
    keeper.close(cleanly=True)

    messages = read_messages(settings, settings.topics.alerts)
    logged = [Logged(decode(each.value()), each.offset()) for each in messages]
    ontology = pipeline.deployment.ontology
    batches = read_predictions(settings).to_batches()
    high = [each["event_id"].take(alert_rows(each, settings.cases, ontology)).to_pylist() for each in batches]
    assert sorted(each.alert.event_id for each in logged) == sorted(name for names in high for name in names)

    stored = every_case(pipeline.store.cases)
    with tempfile.TemporaryDirectory() as folder, closing(Database(f"sqlite:///{folder}/again.db")) as again:
        CaseFiling(again, "", settings.cases).file(logged, 0)
        assert stored == every_case(Cases(again, ""))
    announced = announcements(settings)
    assert announced.keys() == stored.keys()
    for case_id, case in stored.items():
        last = announced[case_id][-1]
        assert last == case or len(encode(case)) > KAFKA_DEFAULT_BYTES // 2  # or it was cut to fit
    assert not any(one == other for records in announced.values() for one, other in pairwise(records))
    return stored
