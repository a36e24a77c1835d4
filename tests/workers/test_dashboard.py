"""A real worker's pages, in headless Chromium."""

import json
import os
import re
import shutil
import signal
from contextlib import closing
from dataclasses import replace
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect, sync_playwright

from graphtide import Publisher
from graphtide.store.cases import CaseFilter
from graphtide_schemas.codec import encode
from graphtide_schemas.kinds import Entity
from graphtide_schemas.records import Interaction, Participant
from graphtide_schemas.times import to_datetime, to_microseconds
from graphtide_workers.app.monitor import Monitor
from graphtide_workers.cases.filing import file_all
from graphtide_workers.control.pipeline import Pipeline
from graphtide_workers.monitoring.survey import survey
from graphtide_workers.runtime.status import WorkerStatus
from tests.support.cases import alert, every_case, verdicts_sent
from tests.support.topics import write_values
from tests.support.workers import drain, predicted_ids, publish, running, worker_settings, world, world_model

MARKUP = "<img src=x onerror=\"document.title='run'\">&amp; ?#"
LOGIN = {"username": "ops", "password": "sesame"}
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def served(broker, tmp_path_factory):
    settings = worker_settings(broker, "dashboard", tmp_path_factory.mktemp("dashboard"), shards=2)
    settings = settings.model_copy(update={"web": type(settings.web)(port=0, token="sesame")})
    write_values(settings, settings.topics.interactions, [b"not avro"] * 3)
    with (
        running(settings, world_model()) as worker,
        Monitor(settings, worker.status, worker.pipeline.progress.lag, worker.pipeline) as monitor,
    ):
        worker.on_commit.append(monitor.record)
        publish(settings, world().events)
        drain(worker)
        end, user = world().events["time"][-1].as_py() / 1e6, Participant("user", "user", MARKUP)
        with Publisher(settings) as publisher:
            for step in range(300):
                host = Participant("host", "host", f"<b>{step % 40}")
                publisher.publish(
                    Interaction("login", [user, host], time=end + step / 10, event_id=f"step {step}")
                )
            publisher.publish(
                Interaction(
                    "login",
                    [Participant("host", "host", "twin"), Participant("user", "user", "twin")],
                    time=end + 31,
                )
            )
        drain(worker)
        marked = [user, Participant("host", "host", "<b>0")]
        add_alert(settings, marked, end, severity=20, event_id="step 0", attributes={MARKUP: MARKUP})
        yield settings, monitor.url, monitor, worker


@pytest.fixture
def page(served):
    chromium = shutil.which("chromium")
    if chromium is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        page = browser.new_context(http_credentials=LOGIN).new_page()
        page.set_default_timeout(60_000)
        errors, addresses = [], []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: addresses.append(request.url))
        yield page
        browser.close()
    assert errors == []
    assert all(address.startswith(served[1]) for address in addresses)


def test_from_an_alert_to_an_entity_whose_id_is_markup(served, page):
    page.goto(served[1])
    expect(page.locator("#state")).to_have_text("Ready")
    expect(page.locator("#shards tr")).to_have_count(3)
    expect(page.locator("#accuracy")).to_contain_text("same partner as last time")
    expect(page.locator("#alerts")).to_contain_text(f"{MARKUP} = {MARKUP}")
    assert page.locator("main img, main b").count() == 0
    page.get_by_role("link", name=f"user {MARKUP}").first.click()

    expect(page.locator("#state")).to_have_text("Answered")
    expect(page.locator("h1")).to_have_text(f"user {MARKUP}")
    expect(page.locator("#neighbours circle.met")).to_have_count(16)
    expect(page.locator("#neighbours")).to_contain_text("host <b>19")
    expect(page.locator("#next_partners")).to_contain_text("%")
    expect(page.locator("#next_time")).to_contain_text("80% interval")
    expect(page.locator("#cases")).to_contain_text(f"because {MARKUP}")
    expect(page.locator("#events tr")).to_have_count(16)
    expect(page.locator("#events tr").nth(1)).to_contain_text("host <b>19")
    expect(page.locator("#belief h3")).to_have_text("verdict of its next email")
    assert page.locator("main img, main b").count() == 0
    assert page.title() == f"user {MARKUP} · graphtide"

    label = next(row for row in world().events.to_pylist() if row["relation"] == "reputation")
    domain = Entity("domain", label["participants"][0]["id"])
    page.get_by_label("Entity type").fill(domain.type)
    page.get_by_label("Entity id").fill(domain.id)
    page.get_by_role("button").click()
    expect(page.locator("#belief")).to_contain_text("malicious")

    expect(page.locator("#belief h3")).to_have_text("reputation")
    expect(page.locator("#belief .label")).to_have_text(f"Its own label: {label['attributes'][0]['text']}")
    expect(page.locator("#belief")).to_contain_text(re.compile(r"(raises|lowers) (benign|malicious) by"))


def test_looking_up_finds_the_entity_offers_a_choice_or_says_not_found(served, page):
    def look_up(**named):
        page.goto(f"{served[1]}/entity?{urlencode(named)}")

    look_up(id="<b>19 ")
    expect(page.locator("h1")).to_have_text("host <b>19")
    expect(page.locator("#belief")).to_have_text("The ontology has no target for this type.")
    look_up(id="twin")
    expect(page.locator("#matches a")).to_have_text(["host twin", "user twin"])
    look_up(type="user", id="nobody")
    expect(page.locator("#state")).to_have_text("Not found")
    expect(page.locator("#neighbours")).to_be_hidden()
    look_up(id="")
    expect(page.locator("#state")).to_contain_text("empty id")

    mail = next(
        row
        for row in world().events["participants"].to_pylist()
        if row[-1]["type"] == "email" and len(row) > 1
    )
    add_alert(served[0], [Participant(**each) for each in mail], 0, event_id="mail")
    look_up(type="email", id=mail[-1]["id"])
    expect(page.locator("#parties")).to_contain_text(f"user {mail[0]['id']}")
    expect(page.locator("#belief h3")).to_have_text("verdict")
    expect(page.locator("#neighbours")).to_be_hidden()


def add_alert(settings, entities, seconds, **more):
    """About the first, as a shard would write it, whatever the anomaly score makes of this stream."""
    made = replace(
        alert(""),
        time=to_datetime(to_microseconds(seconds)),
        relation="login",
        entities=tuple(entities),
        about=Entity(*entities[0][1:]),
        reasons=(f"because {entities[0].id}",),
        **more,
    )
    write_values(settings, settings.topics.alerts, [encode(made)])
    with closing(Pipeline.existing(settings)) as pipeline:
        file_all(pipeline)


def test_the_first_page_fits_a_phone_keeps_the_focus_and_counts_truly(served, page):
    settings, url, monitor, _ = served
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(url)
    figures = page.locator(".figure strong")
    expect(figures.nth(1)).to_have_text(f"{len(predicted_ids(world().events)) + 301:,}")
    expect(figures.nth(4)).to_have_text("3")
    outcomes = monitor.readings.activity.accuracy.counts()["wait_covered"]
    expect(page.locator("#accuracy tr").last).to_contain_text(f"{outcomes:,}")
    expect(page.locator("#alerts tr").nth(1)).to_be_visible()
    assert fits(page)

    link = page.locator("#alerts a").first.element_handle()
    link.focus()
    add_alert(settings, [Participant("user", "user", "the newest")], 1)
    expect(page.locator("#alerts a").first).to_have_text("user the newest")
    assert link.evaluate("link => link === document.activeElement")


def fits(page):
    return page.locator("html, section").evaluate_all(
        "all => all.every(box => box.scrollWidth <= box.clientWidth)"
    )


def test_a_worker_that_has_just_started_shows_the_earlier_alerts_cases_and_dead_letters(served, page):
    settings, url, *_ = served
    with (
        closing(Pipeline.existing(settings)) as pipeline,
        Monitor(settings, WorkerStatus(), pipeline.progress.lag, pipeline) as fresh,
    ):
        other = page.context.browser.new_page(http_credentials=LOGIN)
        other.goto(fresh.url)
        page.goto(url)
        expect(other.locator(".figure strong").nth(4)).to_have_text("3")
        for each in (page, other):
            expect(each.locator("#cases tr").nth(1)).to_contain_text(MARKUP)
        for rows in ("#cases tr", "#alerts tr"):
            assert other.locator(rows).all_inner_texts() == page.locator(rows).all_inner_texts()


def test_cases_are_paged_filtered_read_and_judged_on_a_phone(served, page):
    settings, url, _, worker = served
    write_values(
        settings, settings.topics.alerts, [encode(alert(f"day {n}", hours=24 * n)) for n in range(25)]
    )
    file_all(worker.pipeline)
    total = sum(not case.displaced for case in every_case(worker.pipeline.store.cases).values())
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(f"{url}/cases")
    expect(page.locator("#pages")).to_contain_text(f"1 to 20 of {total}")
    assert fits(page)
    page.get_by_role("link", name="Next").click()
    expect(page.locator("#pages")).to_contain_text("21 to ")
    page.get_by_label("With the entity").fill(MARKUP)
    page.get_by_role("button", name="Filter").click()
    expect(page.locator("#pages")).to_contain_text("1 to ")
    expect(page.locator("#cases tr:has(td)", has_not_text="<")).to_have_count(0)
    page.locator("#cases a").first.click()

    expect(page.locator("h1")).to_have_text(f"Case of user {MARKUP}")
    expect(page.locator("#alerts")).to_contain_text(f"because {MARKUP}")
    expect(page.locator("#events tr.marked").first).to_contain_text("host <b>")
    assert fits(page) and page.locator("main img, main b").count() == 0
    page.get_by_role("button", name="Benign").click()
    expect(page.locator("#verdict")).to_have_text("Judged: benign.")
    assert ("step 0", "benign") in verdicts_sent(settings)
    page.get_by_role("button", name="Withdraw").click()
    expect(page.locator("#verdict")).to_contain_text("None yet")
    assert ("step 0", None) in verdicts_sent(settings)

    page.goto(f"{url}/case?id=case-aaaaaaaaaaaa")
    expect(page.locator("h1")).to_contain_text("There is no case")
    page.goto(f"{url}/cases?page=-1")
    expect(page.locator("#state")).to_contain_text("page")
    page.get_by_role("link", name="Riskiest").click()
    expect(page.locator("h2")).to_have_text(
        ["user: verdict of its next email", "domain: reputation", "email: verdict"]
    )
    expect(page.locator("section").nth(1).locator("tr")).to_have_count(11)
    assert fits(page)


def test_another_site_cannot_send_a_verdict(served, page):
    settings, url, _, worker = served
    case = worker.pipeline.store.cases.page(CaseFilter(), 1).cases[0]
    body = json.dumps({"case": case.case_id, "verdict": "attack"})
    before = verdicts_sent(settings)

    def status(**headers):
        headers = {"Content-Type": "application/json"} | {k.replace("_", "-"): v for k, v in headers.items()}
        return page.request.post(f"{url}/api/verdict", data=body, headers=headers).status

    assert status(Sec_Fetch_Site="cross-site") == status(Sec_Fetch_Site="same-site") == 403
    assert status(Origin="http://127.0.0.1:1") == status(Origin="null") == 403
    assert status(Content_Type="text/plain") == 415
    assert page.request.get(f"{url}/api/verdict").status == 405

    # A browser that has logged in is led to a page on another port, with a form.
    page.goto(url)
    with Monitor(settings, WorkerStatus(), lambda: None) as elsewhere:
        lured = page.context.new_page()
        lured.goto(f"{elsewhere.url}/healthz")
        lured.set_content(f'<form method="post" enctype="text/plain" action="{url}/api/verdict"><button>Win')
        with lured.expect_response(lambda response: response.status != 401) as answered:
            lured.get_by_role("button").click()
        assert answered.value.status == 403
    assert verdicts_sent(settings) == before
    assert status(Origin=url) == 200 and verdicts_sent(settings) != before


def test_status_sees_the_worker_and_its_shards(served):
    found = json.loads(json.dumps(survey(served[0])))
    assert (found["workers"], found["model"], found["has_dead_letters"]) == (1, world_model().version, True)
    assert [(each["shard"], "127.0.0.1" in each["worker"]) for each in found["shards"]] == [
        (0, True),
        (1, True),
    ]


def test_old_figures_are_marked_when_the_worker_or_kafka_is_silent(served, page, broker):
    page.goto(served[1])
    expect(page.locator("#state")).to_have_text("Ready")
    broker.process.signal(signal.SIGSTOP)
    try:
        expect(page.locator("#state")).to_contain_text("cut off from Kafka")
        expect(page.locator("body")).to_have_class("old")
    finally:
        broker.process.signal(signal.SIGCONT)
    expect(page.locator("#state")).to_have_text("Ready")
    page.route("**/api/overview", lambda _: None)  # as a frozen worker, which accepts and never answers
    expect(page.locator("#state")).to_contain_text("The worker does not answer. The figures are from")


def test_a_browser_is_asked_to_log_in(served, page):
    for login in (None, {"username": "ops", "password": "wrong"}):
        context = page.context.browser.new_context(http_credentials=login)
        response = context.request.get(served[1])
        assert (response.status, response.headers["www-authenticate"].split()[0]) == (401, "Basic")
