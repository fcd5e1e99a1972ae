"""A phone conflict from Talent's event to Synced, by the CLI and the API, through real processes."""

from typing import NamedTuple

import httpx
import pytest

from tests.support import builders as b
from tests.support import stored
from tests.support.credentials import bearer
from tests.support.waiting import wait_for

REASON = "care checked: the manager owns the number"


class Clash(NamedTuple):
    user: str
    holder: str
    phone: str


@pytest.fixture(scope="module")
def deployment(deploy):
    with deploy() as deployment:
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


def assert_settled(deployment, pin, clash):
    wait_for(lambda: pin.state(clash.user)["status"] == "Synced" and pin.quiet())
    assert (clash.user, clash.holder, "Closed") in pin.tickets()
    records = deployment.published(deployment.topics.pin_users_topic)
    phones = {each.key: each.body["Payload"]["PhoneNumber"] for each in records}
    assert (phones[clash.user], phones[clash.holder]) == (clash.phone, None)
    assert clash.phone not in deployment.logs()


def test_care_settles_a_conflict_by_the_cli(deployment, pin, clash):
    found = deployment.answer("inspect", clash.phone)
    [conflict] = found["conflicts"]
    assert conflict["holder"]["id"] == clash.holder
    taken = deployment.cli("conflicts", "take-number", conflict["id"], "--reason", REASON)
    assert (taken.returncode, taken.stderr) == (0, "")
    assert_settled(deployment, pin, clash)


def test_care_settles_a_conflict_by_the_api(deployment, pin, clash):
    url = deployment.process("api").url + "/api/v1"
    with httpx.Client(base_url=url, headers=bearer(deployment.jwt_secret), timeout=60) as api:
        conflicts = api.get("/conflicts").json()["items"]
        [letter] = [each["id"] for each in conflicts if each["claimant"]["id"] == clash.user]
        api.post(f"/conflicts/{letter}/take-number", json={"reason": REASON}).raise_for_status()
        assert_settled(deployment, pin, clash)
        assert api.get(f"/sync-states/User/{clash.user}").json()["status"] == "Synced"


def test_replay_waits_for_the_workers_and_says_what_they_did(deployment, pin, clash):
    [letter] = [each["id"] for each in pin.letters() if str(each["aggregate_id"]) == clash.user]

    again = deployment.cli("dlq", "replay", letter, "--wait")
    pin.update_user(clash.holder, phone_number=None)
    mended = deployment.cli("dlq", "replay", letter, "--wait")

    assert (again.returncode, f"Failed again: 1 ({letter})" in again.stdout) == (1, True)
    assert (mended.returncode, "Applied: 1" in mended.stdout) == (0, True)


def test_a_worker_whose_processes_are_frozen_is_not_called_well(deployment):
    def findings():
        return httpx.get(url, headers=bearer(deployment.jwt_secret), timeout=60).text

    url, worker = deployment.process("api").url + "/api/v1/status", deployment.process("worker")
    for child in worker.tree()[1:]:
        child.suspend()
    try:
        wait_for(lambda: "have started no task" in findings())
    finally:
        worker.thaw()
    wait_for(lambda: "have started no task" not in findings())


def test_beat_has_the_charts_sampled(deployment):
    assert wait_for(lambda: stored.samples(deployment.db))
