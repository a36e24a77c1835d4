"""A real worker's pages, in headless Chromium."""

import json
import os
import shutil
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect, sync_playwright

from graphtide import Publisher
from graphtide_schemas.kinds import Entity
from graphtide_schemas.records import Interaction, Participant
from graphtide_workers.app.monitor import Monitor
from graphtide_workers.monitoring.survey import survey
from tests.support.workers import drain, publish, running, worker_settings, world, world_model

MARKUP = "<img src=x onerror=\"document.title='run'\">&amp; ?#"
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def served(broker, tmp_path_factory):
    settings = worker_settings(broker, "dashboard", tmp_path_factory.mktemp("dashboard"), shards=2)
    settings = settings.model_copy(update={"web": type(settings.web)(port=0, token="sesame")})
    with (
        running(settings, world_model()) as worker,
        Monitor(settings, worker.status, worker.pipeline.progress.lag) as monitor,
    ):
        worker.on_commit.append(monitor.record)
        publish(settings, world().events)
        drain(worker)
        end, user = world().events["time"][-1].as_py() / 1e6, Participant("user", "user", MARKUP)
        with Publisher(settings) as publisher:
            for step in range(300):
                host = Participant("host", "host", f"<b>{step % 40}")
                publisher.publish(Interaction("login", [user, host], time=end + step / 10))
        drain(worker)
        yield settings, monitor.url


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

    page.goto(f"{served[1]}/entity?{urlencode(Entity('user', 'nobody')._asdict())}")
    expect(page.locator("#state")).to_contain_text("Unknown entity")
    page.goto(f"{served[1]}/entity?id=")
    expect(page.locator("#state")).to_contain_text("empty id")


def test_status_sees_the_worker_and_its_shards(served):
    found = json.loads(json.dumps(survey(served[0])))
    assert (found["workers"], found["model"], found["has_dead_letters"]) == (1, world_model().version, False)
    assert [(each["shard"], "127.0.0.1" in each["worker"]) for each in found["shards"]] == [
        (0, True),
        (1, True),
    ]
