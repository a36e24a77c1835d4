"""Grouping, the budget and the stored cases, on SQLite and on PostgreSQL."""

import math
import random
from collections import Counter
from contextlib import closing
from dataclasses import replace
from datetime import timedelta
from itertools import count

import pytest

from graphtide.cases.grouping import FIRST_ALERTS_KEPT
from graphtide.config.cases import CaseOptions
from graphtide.store import case_filing
from graphtide.store.case_filing import CaseFiling, Logged
from graphtide.store.cases import CaseFilter, Cases, NoSuchCase
from graphtide.store.database import Database
from graphtide.store.erasures import Erasures
from graphtide_schemas.cases import CaseState
from graphtide_schemas.kinds import Entity
from graphtide_schemas.records import Participant
from tests.support.cases import alert
from tests.support.records import NOON


class Book:
    def __init__(self, database, pipeline, **options):
        self.filing = CaseFiling(database, pipeline, CaseOptions(**options))
        self.cases = Cases(database, pipeline)
        self.erasures = Erasures(database, pipeline)

    def add(self, *alerts):
        start = self.filing.progress().position
        self.filing.file([Logged(each, n) for n, each in enumerate(alerts, start)], start + len(alerts))
        return self

    def listed(self, **wanted):
        return self.cases.page(CaseFilter(**wanted), 10_000, with_alerts=True).cases

    def counts(self, **wanted):
        return [(each.entity.id, each.alert_count) for each in self.listed(**wanted)]


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def new_book(request, tmp_path_factory):
    if request.param == "sqlite":
        url = f"sqlite:///{tmp_path_factory.mktemp('cases')}/store.db"
    else:
        url = request.getfixturevalue("postgres").new_database()
    names = count()
    with closing(Database(url)) as database:
        yield lambda **options: Book(database, f"pipeline-{next(names)}", **options)


def test_an_entitys_alerts_are_one_case_until_it_has_been_quiet(new_book):
    book = new_book().add(*(alert("ann\x00", hours=hours) for hours in (0, 7, 14, 22.5)))
    assert book.counts() == [("ann\x00", 3), ("ann\x00", 1)]
    first = book.listed()[0]
    assert (first.first, first.last) == (NOON, NOON + timedelta(hours=14))
    assert first.severity == pytest.approx(3 + math.log10(3))


def test_parties_to_the_same_events_share_a_case_but_a_server_does_not_swallow_its_clients(new_book):
    book = new_book().add(
        alert("ann", "laptop", "server"),
        alert("laptop", "ann", "server"),
        alert("server", "ann", "laptop"),
        alert("server", "bob"),
        alert("server", "cy"),
        alert("eve", "server"),
    )
    assert book.counts() == [("ann", 3), ("server", 2), ("eve", 1)]


def hop(user, origin, destination, **more):
    parties = [("user", user), ("from", origin), ("to", destination)]
    return replace(
        alert(user, **more), entities=tuple(Participant(role, "node", name) for role, name in parties)
    )


def test_a_case_follows_a_path_from_its_latest_alert_only(new_book):
    book = new_book()
    book.add(hop("ann", "laptop", "db"), hop("bob", "db", "vault"))
    book.add(hop("bob", "mail", "files"))  # after a step that raised no alert
    book.add(hop("cy", "desk", "files"), hop("dee", "vault", "backup"))
    book.add(hop("eve", "backup", "db", hours=9))
    assert sorted(book.counts()) == [("ann", 3), ("cy", 1), ("dee", 1), ("eve", 1)]


def test_a_case_of_one_alert_passes_to_the_party_that_the_next_is_about(new_book):
    book = new_book().add(alert("ann", "sprayer"))
    (single,) = book.listed()
    book.add(alert("sprayer", "bob")).add(alert("sprayer", "cy"), alert("cy"), alert("ann"))
    assert sorted(book.counts()) == [("ann", 1), ("cy", 1), ("sprayer", 3)]
    assert book.listed()[0].case_id == single.case_id


def test_a_full_day_takes_a_case_only_in_place_of_a_far_weaker_one_that_is_not_judged(new_book):
    book = new_book(per_day=2).add(alert("a", severity=3), alert("b", severity=3.1), alert("c", severity=3.2))
    assert book.counts() == [("b", 1), ("a", 1)]
    book.cases.note_verdict(book.listed()[1], "benign")
    book.add(alert("c", severity=3.2))
    assert (book.counts(), book.counts(state=CaseState.DISPLACED)) == ([("c", 2), ("a", 1)], [("b", 1)])
    book.add(alert("b", hours=7), alert("b", hours=13))  # the next day has room
    assert book.counts() == [("b", 3), ("c", 2), ("a", 1)]


def test_a_wrong_clock_neither_splits_a_case_nor_gets_a_budget_of_its_own(new_book):
    wrong = [
        alert(name, hours=sign * 1000 * (1 + place), flags=(flag,))
        for sign, flag in ((1, "future"), (-1, "late"))
        for place, name in enumerate("abcde")
    ]
    book = new_book(per_day=2).add(alert("a", severity=5), *wrong)
    assert [(each.entity.id, each.last) for each in book.listed()] == [("a", NOON), ("b", NOON)]


def test_batches_and_repeats_are_invisible_and_no_day_passes_its_budget(new_book):
    chance = random.Random(0)
    names = [f"n{number}" for number in range(40)]
    alerts = [
        hop(*chance.sample(names, 3), hours=step / 6, severity=3 + chance.expovariate(2), event_id=str(step))
        for step in range(500)
    ]
    whole = new_book(per_day=3, quiet_hours=2).add(*alerts)
    pieces = new_book(per_day=3, quiet_hours=2)
    logged = [Logged(each, offset) for offset, each in enumerate(alerts)]
    for end in [*sorted(chance.sample(range(500), 60)), 500]:
        start = max(0, pieces.filing.progress().position - chance.randrange(5))
        pieces.filing.file(logged[start:end], end)
    pieces.filing.file(logged[:10], 10)
    pieces.filing.file(logged[400:], 500)
    for state in (None, CaseState.DISPLACED):
        assert pieces.listed(state=state) == whole.listed(state=state) != []
    assert len(whole.listed()) == 3 * len(Counter(each.time.date() for each in alerts))


def test_a_flood_keeps_few_alerts_and_among_them_a_far_stronger_one(new_book):
    flood = [alert("a", event_id=str(step), severity=9 if step == 2000 else 3) for step in range(3000)]
    (case,) = new_book().add(*flood).listed()
    assert case.alert_count == 3000 and FIRST_ALERTS_KEPT < len(case.alerts) < FIRST_ALERTS_KEPT + 10
    assert case.strongest.event_id == "2000" and case.strongest in case.alerts


def test_filters_totals_and_pages(new_book):
    book = new_book().add(*(alert(f"u{n}", f"h{n % 2}", hours=n, severity=9 - n) for n in range(5)))
    judged = book.listed()[0]
    book.cases.note_verdict(judged, "attack")
    page = book.cases.page(CaseFilter(CaseState.OPEN), size=2, skip=1)
    assert [each.entity.id for each in page.cases] == ["u2", "u3"]
    assert page.totals == {"open": 4, "attack": 1, "benign": 0, "displaced": 0}
    assert (
        book.counts(entity_id="h1")
        == book.counts(entity_id="h1", entity_type="node")
        == [("u1", 1), ("u3", 1)]
    )
    assert book.counts(entity_id="h1", entity_type="host") == book.counts(entity_id="%") == []
    assert book.counts(since=NOON + timedelta(hours=4)) == [("u4", 1)]
    book.add(alert("u0", hours=5))
    assert (book.cases.get(judged.case_id).state, book.cases.get(judged.case_id).verdict) == (
        "open",
        "attack",
    )
    with pytest.raises(NoSuchCase):
        book.cases.get("case-\x00")


def test_each_change_is_announced_once_and_old_cases_go_only_after_that(new_book, monkeypatch):
    monkeypatch.setattr(case_filing, "CASES_KEPT", 2)
    book = new_book(per_day=1).add(*(alert(f"u{n}", hours=24 * (n // 2)) for n in range(10)))
    first, revision = book.filing.changed_since(0, most=2)
    book.filing.note_announced(revision)
    rest, revision = book.filing.changed_since(revision, most=10)
    assert [each.entity.id for each in first + rest] == ["u0", "u2", "u4", "u6", "u8"]
    book.filing.note_announced(revision)
    assert sorted(book.counts()) == [("u6", 1), ("u8", 1)]
    book.add(alert("u8", hours=200))  # which only closes its earlier case
    assert [each.first for each in book.filing.changed_since(revision, 10)[0]] == [
        NOON + timedelta(hours=200)
    ]


def test_erasing_removes_an_entitys_cases_and_its_alerts_from_others(new_book):
    book = new_book().add(
        alert("gone", "x"), alert("a", "gone", severity=9), alert("a", "y"), alert("b", "gone"), alert("c")
    )
    book.cases.erase(book.erasures.add([Entity("node", "gone"), Entity("host", "c")], {}))
    assert book.counts() == [("a", 2), ("c", 1)]
    assert "gone" not in repr([book.listed(), book.cases.latest_alerts(10)])
