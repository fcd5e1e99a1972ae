"""A phone conflict from Talent's event to Synced, by each face, through real processes."""

import json
import shutil
from typing import NamedTuple

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.admin.credentials import bearer, token
from tests.support import builders as b
from tests.support.deployment import Deployment
from tests.support.waiting import wait_for

REASON = "care checked: the manager owns the number"


class Clash(NamedTuple):
    user: str
    holder: str
    phone: str


@pytest.fixture(scope="module")
def deployment(tmp_path_factory, postgres, redis_server, kafka):
    with Deployment(tmp_path_factory.mktemp("roles"), postgres, redis_server, kafka) as deployment:
        deployment.start("bridge", "worker", "beat", "api")
        deployment.send(b.tenant(Name="<script>alert(1)</script>"))
        yield deployment


@pytest.fixture
def clash(deployment, pin):
    clash = Clash(b.new_id(), b.new_id(), b.new_phone())
    pin.add_investor(clash.phone, clash.holder)
    deployment.send(b.user(id=clash.user, PhoneNumber=clash.phone))
    wait_for(lambda: pin.state(clash.user).get("status") == "Conflict")
    return clash


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium).new_page()


def assert_settled(deployment, pin, clash):
    wait_for(lambda: pin.state(clash.user)["status"] == "Synced" and pin.quiet())
    assert (clash.user, clash.holder, "Closed") in pin.tickets()
    records = deployment.published(deployment.topics.pin_users_topic)
    phones = {each.key: each.body["Payload"]["PhoneNumber"] for each in records}
    assert (phones[clash.user], phones[clash.holder]) == (clash.phone, None)
    assert clash.phone not in deployment.logs()


def test_by_the_cli(deployment, pin, clash):
    found = json.loads(deployment.cli("inspect", clash.phone, "--json").stdout)
    [conflict] = found["conflicts"]
    assert conflict["holder"]["id"] == clash.holder
    taken = deployment.cli("conflicts", "take-number", conflict["id"], "--reason", REASON)
    assert (taken.returncode, taken.stderr) == (0, "")
    assert_settled(deployment, pin, clash)


def test_by_the_api(deployment, pin, clash):
    url = deployment.process("api").url + "/api/v1"
    with httpx.Client(base_url=url, headers=bearer(deployment.jwt_secret)) as api:
        conflicts = api.get("/conflicts").json()["items"]
        [letter] = [each["id"] for each in conflicts if each["claimant"]["id"] == clash.user]
        api.post(f"/conflicts/{letter}/take-number", json={"reason": REASON}).raise_for_status()
        assert_settled(deployment, pin, clash)
        assert api.get(f"/sync-states/User/{clash.user}").json()["status"] == "Synced"


def test_by_the_console(deployment, pin, clash, page):
    url, complaints, fetched = deployment.process("api").url, [], []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("request", lambda request: fetched.append(request.url))
    page.goto(f"{url}/sign-in#token={token(deployment.jwt_secret)}")
    page.get_by_role("link", name="phone conflict").click()
    card = page.locator("section", has_text=clash.user)
    expect(card).to_contain_text(clash.holder)
    card.get_by_label("What care found").fill(REASON)
    card.get_by_role("button", name="Take the number").click()
    expect(page.get_by_text("Synced", exact=True)).to_be_visible(timeout=60_000)
    expect(page.get_by_text("<script>alert(1)</script>")).to_be_visible()
    assert_settled(deployment, pin, clash)
    page.get_by_role("link", name="Audit trail").click()
    expect(page.get_by_role("row").nth(1)).to_contain_text(REASON)
    assert page.evaluate("document.cookie") == ""
    assert complaints == []
    assert all(each.startswith(url) for each in fetched)


def test_beat_has_the_charts_sampled(deployment):
    assert wait_for(lambda: deployment.db.rows("SELECT * FROM sync.samples"))
