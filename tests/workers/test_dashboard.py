"""A real worker's pages, in headless Chromium."""

import json
import os
import re
import shutil
import signal
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect, sync_playwright

from graphtide import Publisher
from graphtide_schemas.records import Interaction, Participant
from graphtide_workers.app.monitor import Monitor
from graphtide_workers.monitoring.survey import survey
from tests.support.topics import write_values
from tests.support.workers import drain, predicted_ids, publish, running, worker_settings, world, world_model

MARKUP = "<img src=x onerror=\"document.title='run'\">&amp; ?#"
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
                publisher.publish(Interaction("login", [user, host], time=end + step / 10))
            publisher.publish(
                Interaction(
                    "login",
                    [Participant("host", "host", "twin"), Participant("user", "user", "twin")],
                    time=end + 31,
                )
            )
        drain(worker)
        yield settings, monitor.url, monitor, worker


@pytest.fixture
def page(served):
    chromium = shutil.which("chromium")
    if chromium is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        page = browser.new_page(http_credentials={"username": "ops", "password": "sesame"})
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
    expect(page.locator("#alerts")).to_contain_text("usual rate")
    page.get_by_role("link", name=f"user {MARKUP}").first.click()

    expect(page.locator("#state")).to_have_text("Answered")
    expect(page.locator("h1")).to_have_text(f"user {MARKUP}")
    expect(page.locator("#neighbours circle.met")).to_have_count(16)
    expect(page.locator("#neighbours")).to_contain_text("host <b>19")
    expect(page.locator("#next_partners")).to_contain_text("%")
    expect(page.locator("#next_time")).to_contain_text("80% interval")
    assert page.locator("main img, main b").count() == 0
    assert page.title() == f"user {MARKUP} · graphtide"

    domain = next(entity for entity in world().classes if entity.type == "domain")
    page.get_by_label("Entity type").fill(domain.type)
    page.get_by_label("Entity id").fill(domain.id)
    page.get_by_role("button").click()
    expect(page.locator("#belief")).to_contain_text("malicious")

    expect(page.locator("#belief h3")).to_have_text("reputation")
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
    add_alert(served[2], mail)
    look_up(type="email", id=mail[-1]["id"])
    expect(page.locator("#parties")).to_contain_text(f"user {mail[0]['id']}")
    expect(page.locator("#belief h3")).to_have_text("verdict")
    expect(page.locator("#neighbours")).to_be_hidden()


def add_alert(monitor, entities):
    activity = monitor.readings.activity
    alert = activity.alerts[0] | {"entities": entities, "time": activity.alerts[0]["time"] + 1}
    activity.alerts = [alert, *activity.alerts[:-1]]


def test_the_first_page_fits_a_phone_keeps_the_focus_and_counts_truly(served, page):
    _, url, monitor, _ = served
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(url)
    figures = page.locator(".figure strong")
    expect(figures.nth(1)).to_have_text(f"{len(predicted_ids(world().events)) + 301:,}")
    expect(figures.nth(4)).to_have_text("3")
    outcomes = monitor.readings.activity.accuracy.counts()["wait_covered"]
    expect(page.locator("#accuracy tr").last).to_contain_text(f"{outcomes:,}")
    boxes = page.locator("html, section")
    assert not boxes.evaluate_all("boxes => boxes.some(box => box.scrollWidth > box.clientWidth)")

    link = page.locator("#alerts a").first.element_handle()
    link.focus()
    add_alert(monitor, [{"type": "user", "id": "the newest"}])
    expect(page.locator("#alerts a").first).to_have_text("user the newest")
    assert link.evaluate("link => link === document.activeElement")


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
