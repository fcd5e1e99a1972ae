"""R4: a user waits for the company, and uses no attempt while the delay is ours."""

from uuid import UUID

import pytest
from confluent_kafka import KafkaError

from db.heartbeats import Heartbeat
from runtime.errors import Outage
from runtime.kafka import outage
from tests.support import builders as b
from tests.support import stored

MISSING = b.new_id()


def test_r4_a_user_waits_for_the_company_with_no_sync_state_and_then_is_a_dead_letter(sync, pin):
    sync.together(event := b.user(4, TenantId=MISSING))
    sync.retry()
    assert (pin.history(), pin.state()) == (["waiting"], {})
    sync.retry()
    state = pin.state()
    assert (state["status"], state["last_applied_version"]) == ("DeadLettered", 0)
    assert state["last_event_id"] == UUID(event["EventId"])
    assert state["last_error"].startswith("IDENTITY_SYNC_COMPANY_NOT_FOUND")


def test_r4_the_company_may_be_in_any_status_but_must_be_talents(sync, pin):
    pin.add_company(own := b.new_id())
    sync.one_by_one(
        b.tenant_deleted(2), b.user(), b.user(id=b.OTHER_USER, TenantId=own, PhoneNumber=None)
    )
    assert (pin.history(), pin.history(b.OTHER_USER)) == (["applied"], ["waiting"])


@pytest.mark.parametrize("retries", [0, 2])
def test_the_companys_arrival_applies_whatever_waited_even_as_a_dead_letter(sync, pin, retries):
    sync.together(b.user(TenantId=MISSING))
    sync.retry(retries)
    sync.together(b.tenant(id=MISSING))
    assert pin.user()["status"] == "Invited"
    assert pin.state()["status"] == "Synced"
    assert pin.state()["last_error"] is None


def test_a_duplicate_task_uses_no_attempt(sync, database):
    sync.together(b.user(TenantId=MISSING))
    for _ in range(5):
        sync.task("User", b.USER)
    assert [each["attempts"] for each in stored.open_entries(database, state="waiting")] == [1]


def test_no_attempt_is_used_while_the_bridge_is_cut_off_from_kafka(sync, pin):
    heartbeat = Heartbeat("bridge")
    heartbeat.beat(Outage("Kafka is unavailable"))
    sync.together(b.user(TenantId=MISSING))
    sync.retry(5)
    assert pin.history() == ["waiting"]
    heartbeat.beat()
    sync.retry(3)
    assert pin.history() == ["dead"]


def test_no_attempt_is_used_while_the_companys_event_is_in_our_own_queue(sync, pin, database):
    sync.store(b.user(TenantId=MISSING), b.tenant(id=MISSING))
    for _ in range(5):
        stored.make_retries_due(database)
        sync.task("User", b.USER)
    assert pin.history() == ["waiting"]


def test_a_topic_that_does_not_exist_excuses_no_attempt(sync, pin):
    Heartbeat("bridge").beat(outage(KafkaError(KafkaError.UNKNOWN_TOPIC_OR_PART), "tenants"))
    sync.together(b.user(TenantId=MISSING))
    sync.retry(2)
    assert pin.history() == ["dead"]


def test_a_batch_that_is_cut_short_lets_no_retry_overtake_a_block(sync, pin):
    large = {"TenantId": MISSING, "FullName": b.full_name("x" * 240_000)}
    sync.together(b.user(**large))
    sync.store(b.tenant(id=MISSING), *[b.user_blocked(2, f"0{b.new_id()[1:]}") for _ in range(33)])
    sync.store(b.user_blocked(2))
    sync.task("Tenant", MISSING)
    sync.retry()
    assert [row["payload"].get("Status") for row in pin.outbox()] == [None, "Blocked", None]


def test_a_stopped_bridge_uses_up_no_attempt(sync, pin, database):
    heartbeat = Heartbeat("bridge")
    heartbeat.beat()
    heartbeat.stop()
    sync.together(b.user(TenantId=MISSING))
    sync.retry(5)
    stored.make_roles_look_killed(database)
    sync.retry(5)
    assert pin.history() == ["waiting"]
    Heartbeat("bridge").beat()
    sync.retry(3)
    assert pin.history() == ["dead"]
