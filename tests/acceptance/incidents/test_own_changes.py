"""PIN's own blocks and erasures come back after a restore, from PIN's own topics."""

import json
from collections import Counter

import pytest
from sqlalchemy import text

from db import incidents
from db.bulk import lock
from db.engine import transaction
from db.incidents import Evidence
from devstack.process import start_all, stop_all
from tests.support import builders as b
from tests.support import stored
from tests.support.backups import back_up, restore
from tests.support.rig import RAISED
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow

# The users of the first test, each named for what happens to it after the backup.
NAMES = (
    "pin",
    "both",
    "pin after talent",
    "talent",
    "lifted",
    "pin lifted",
    "erased",
    "new",
    "import",
)


def send_block_as_other_code(deployment, key, headers=None):
    """Put a user's block on PIN's topic directly, not through the outbox."""
    message = b.envelope("UserBlockedKafkaEvent", {"UserId": key, "Version": 7})
    deployment.send_raw(deployment.topics.pin_users_topic, key, json.dumps(message), headers)


def listed(incident, heading):
    """Return the ids that the incident lists under the heading."""
    sentences = [each for each in incident["detail"].split(". ") if each.startswith(heading)]
    return {key.strip(" .") for each in sentences for key in each.rpartition(":")[2].split(",")}


def test_a_restore_loses_none_of_pins_blocks_and_erasures_and_takes_none_of_talents_for_pins(
    deployment, pin, export
):
    user, phone = {name: b.new_id() for name in NAMES}, b.THIRD_PHONE
    topic = deployment.topics.pin_users_topic

    def talent(*events):
        deployment.send(*events)
        ids = [each["EventId"] for each in events]
        wait_for(lambda: stored.count_stored(deployment.db, ids) == len(ids) and pin.quiet())

    def pin_sets(status, *names):
        for name in names:
            pin.set_user_status(user[name], status)

    roles = deployment.start("bridge", "worker", "beat", "news")
    talent(b.tenant())
    talent(*[b.user(id=user[name], PhoneNumber=None) for name in NAMES if name != "new"])
    pin.add_investor()
    backup = back_up(deployment)

    talent(b.user(id=user["new"], PhoneNumber=None), b.user(2, user["erased"], PhoneNumber=phone))
    blocked_by_talent = ("both", "pin after talent", "talent", "lifted")
    talent(*[b.user_blocked(2, user[name]) for name in blocked_by_talent])
    talent(b.user_unblocked(3, user["pin after talent"]), b.user_deleted(3, user["erased"]))
    pin_sets("Blocked", "pin", "both", "pin after talent", "pin lifted", "new")
    pin_sets("Invited", "pin lifted")
    deployment.db.run("SELECT identity.set_company_status(:id, 'Suspended')", id=b.COMPANY)
    pin.set_user_status(b.INVESTOR, "Archived")
    deployment.cli("import", export(b.user_blocked(2, user["import"])), "--wait")
    assert deployment.cli("erase", user["erased"], b.INVESTOR, "--reason", "asked").returncode == 0
    wait_for(pin.quiet)
    stop_all(roles)
    before = {each.value for each in deployment.published(topic)}
    restore(deployment, backup)
    # These take the restored rows' Versions past those on the topic.
    deployment.send(*[b.user(version, user["pin"], PhoneNumber=None) for version in range(2, 8)])
    deployment.send(b.user_unblocked(3, user["lifted"]), b.user_unblocked(3, user["both"]))

    start_all(roles)

    wait_for(lambda: pin.incidents() and not stored.is_recovering(deployment.db) and pin.quiet())
    own = {user[name] for name in ("pin", "both", "pin after talent", "new", "import")}
    erased = {user["erased"], b.INVESTOR}
    expected = dict.fromkeys(user.values(), "Invited")
    expected |= dict.fromkeys({*own, user["talent"]}, "Blocked")
    expected |= dict.fromkeys(erased, "Archived")
    assert {key: pin.user(key)["status"] for key in expected} == expected
    assert pin.user(user["talent"])["local_status"] == "Invited"
    assert pin.company()["status"] == "Suspended"
    for row in map(pin.user, erased):
        assert (row["first_name"], row["phone_number"]) == (None, None)
    assert phone[2:] not in str(stored.everything(deployment.db))

    since = [each for each in deployment.published(topic) if each.value not in before]
    of_own_blocks = [each for each in since if each.key in own - {user["import"]}]
    assert {each.body["Payload"].get("Status") for each in of_own_blocks} <= {"Blocked", None}
    assert {each.body["Payload"].get("PhoneNumber") for each in since} == {None}
    [incident] = pin.incidents()
    assert listed(incident, "Blocked or archived again") == own | {b.COMPANY}
    assert listed(incident, "Erased again") == erased
    assert listed(incident, "Talent has restricted") == {user["talent"], user["lifted"]}
    journal = deployment.answer("changes", "--since", "2020-01-01")
    by_source = {(each["source"], each["external_id"]) for each in journal}
    assert {("recovery", user["pin"]), *(("erase", key) for key in erased)} <= by_source
    authors = "SELECT id::text, status FROM news.author_replicas"
    seen = {key: status.replace("Invited", "Active") for key, status in expected.items()}
    wait_for(lambda: {row["id"]: row["status"] for row in deployment.db.rows(authors)} == seen)


def test_a_block_that_other_code_published_itself_comes_back_once_its_row_is_unlocked(
    deployment, pin
):
    roles = deployment.start("bridge", "worker", "beat")
    pin.add_investor(b.OTHER_PHONE)
    backup = back_up(deployment)
    deployment.send(b.tenant(), b.user())
    wait_for(lambda: pin.user() and pin.quiet())
    stop_all(roles)
    stranger = b.new_id()
    for key in (b.INVESTOR, stranger):
        send_block_as_other_code(deployment, key)
    deployment.send_raw(deployment.topics.pin_users_topic, b.USER, b"\xff{")
    restore(deployment, backup)

    with deployment.db.engine.begin() as other_code:
        other_code.execute(
            text(f"SELECT FROM identity.users WHERE id = '{b.INVESTOR}' FOR KEY SHARE")
        )
        start_all(roles)
        wait_for(lambda: pin.user().get("version", 0) > RAISED)
        assert pin.user(b.INVESTOR)["status"] == "Active"

    wait_for(lambda: not stored.is_recovering(deployment.db))
    assert pin.user(b.INVESTOR)["status"] == "Blocked"
    assert listed(pin.incidents()[0], "Restricted or erased on PIN's topics") == {stranger}


def test_an_incident_is_logged_only_once_it_has_been_committed(database, capsys):
    def open_incident(subject, then):
        with transaction() as connection:
            incidents.open_(connection, [Evidence("GAP", subject, subject)])
            assert capsys.readouterr().err == ""
            then(connection)

    open_incident("a dry run", lambda connection: connection.rollback())
    with pytest.raises(ZeroDivisionError):
        open_incident("a failure", lambda _: 1 / 0)
    open_incident("committed", lambda _: None)

    assert json.loads(capsys.readouterr().err)["detail"] == "committed"


@pytest.mark.parametrize("keeps_running", [False, True])
def test_a_worker_without_a_bridge_sends_none_of_a_backups_rows_that_pin_has_outdated(
    deployment, pin, keeps_running
):
    topic, erased = deployment.topics.pin_users_topic, b.OTHER_USER

    bridge, *roles = deployment.start("bridge", "worker", "beat")
    deployment.send(b.tenant(), b.user(), b.user(id=erased, PhoneNumber=b.THIRD_PHONE))
    wait_for(lambda: pin.user() and pin.user(erased) and pin.quiet())
    bridge.stop()
    pin.add_investor(b.OTHER_PHONE)
    with deployment.db.engine.begin() as connection:
        lock(connection, "relay")
        for key in (b.USER, erased):
            pin.set_user_status(key, "Active")
        backup = back_up(deployment)
    pin.set_user_status(b.USER, "Blocked")
    pin.set_user_status(erased, "Archived")
    assert deployment.cli("erase", erased, "--reason", "asked").returncode == 0
    wait_for(pin.quiet)
    before = Counter(each.value for each in deployment.published(topic))
    stop_all([] if keeps_running else roles)

    restore(deployment, backup)
    start_all([] if keeps_running else roles)
    pin.set_user_status(b.INVESTOR, "Blocked")

    wait_for(pin.quiet)
    since = Counter(each.value for each in deployment.published(topic)) - before
    assert [json.loads(each)["Payload"]["UserId"] for each in since] == [b.INVESTOR] * 2
    assert pin.incident_kinds() == ["RESTORED"]
    bridge.start()
    wait_for(lambda: not stored.is_recovering(deployment.db) and pin.quiet())
    assert (pin.user()["status"], pin.user(erased)["phone_number"]) == ("Blocked", None)

    stored.close_incidents(deployment.db)
    deployment.postgres.stop()
    deployment.postgres.start()
    pin.set_user_status(b.INVESTOR, "Active")
    wait_for(pin.quiet)
    assert pin.incidents() == []


def test_another_databases_messages_on_pins_topics_show_no_restore(deployment, pin):
    def pin_sets(status):
        pin.set_user_status(b.INVESTOR, status)
        wait_for(pin.quiet)

    send_block_as_other_code(deployment, b.USER, {"PublishedBefore": "5000 0f0f0f0f"})
    pin.add_investor()
    deployment.start("worker", "beat")
    pin_sets("Blocked")

    deployment.postgres.stop()
    deployment.postgres.start()
    pin_sets("Active")

    assert pin.incidents() == []


def test_a_restart_is_no_restore_though_a_relay_died_before_it_noted_what_it_had_sent(
    deployment, pin
):
    topic = deployment.topics.pin_users_topic
    for key in (b.INVESTOR, b.USER):
        pin.add_investor(None, key)
        pin.set_user_status(key, "Archived")
    deployment.db.run("ALTER TABLE ops.counters ADD CONSTRAINT dies CHECK (value < 0)")
    [worker, _] = deployment.start("worker", "beat")
    wait_for(lambda: deployment.published(topic))
    worker.stop()
    deployment.db.run("ALTER TABLE ops.counters DROP CONSTRAINT dies")
    assert deployment.cli("erase", b.INVESTOR, "--reason", "asked").returncode == 0
    send_block_as_other_code(deployment, b.USER)
    deployment.postgres.stop()
    deployment.postgres.start()

    worker.start()

    wait_for(pin.quiet)
    assert pin.incidents() == []
