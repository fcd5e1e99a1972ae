"""`erase`: what goes, what stays, and that nothing brings it back."""

import json
import subprocess
from uuid import UUID

import pytest
from msgspec.structs import replace

from tests.support import builders as b
from tests.support import stored
from tests.support.inline import record
from tests.support.waiting import wait_for

NAME = b.full_name("Стираемая", "Забытова", "Удаленовна")
EMAIL, SECRET = "forget.me@example.com", "hash-of-a-password"
TRACES = [*NAME.values(), b.PHONE[2:], b.OTHER_PHONE[2:], EMAIL, SECRET]


def person(version, **fields):
    return b.user(version, **{"FullName": NAME, "Email": EMAIL} | fields)


def archive_in_pin(pin, id):
    pin.db.run("SELECT identity.set_user_status(:id, 'Archived')", id=id)


def traces_in(data):
    """Return the traces that `data` holds: as text, escaped as in JSON, or as a dump's bytes."""
    spellings = {each: {each, json.dumps(each)[1:-1]} for each in TRACES}
    return [
        trace
        for trace, ways in spellings.items()
        if any(
            way in data or way.replace("\\", "\\\\") in data or way.encode().hex() in data
            for way in ways
        )
    ]


def dump(postgres, db):
    command = [postgres.programs / "pg_dump", db.url]
    return subprocess.run(command, capture_output=True, encoding="utf-8", check=True).stdout


def everywhere(deployment):
    redis = deployment.redis
    readers = {
        b"list": lambda key: redis.lrange(key, 0, -1),
        b"hash": redis.hgetall,
        b"string": redis.get,
    }
    queued = [readers.get(redis.type(key), str)(key) for key in redis.scan_iter()]
    *_, last = (
        each
        for each in deployment.published(deployment.topics.pin_users_topic)
        if each.key == b.USER
    )
    return f"{dump(deployment.postgres, deployment.db)} {queued} {last.body} {deployment.logs()}"


def test_an_erased_user_is_nowhere_and_no_reread_import_or_repair_brings_it_back(
    deployment, pin, export
):
    author = "SELECT display_name FROM news.author_replicas WHERE status = 'Archived'"
    [bridge, *_] = deployment.start("bridge", "worker", "beat", "news")
    deployment.send(b.tenant(), person(1, PhoneNumber=b.OTHER_PHONE), person(2))
    wait_for(lambda: pin.user().get("replica_version") == 2)
    pin.update_user(password_hash=SECRET)
    deployment.send(b.user_deleted(3), person(4, Status="Deleted", TenantId="no id"))
    torn = json.dumps(person(2), ensure_ascii=False)[:-3]
    deployment.send_raw(deployment.topics.users_topic, b.USER, torn)
    wait_for(lambda: len(pin.letters()) == 2 and pin.db.value(author) and pin.quiet())
    assert traces_in(everywhere(deployment)) == TRACES

    done = deployment.cli("erase", b.USER, "--reason", "request 4021", "--json")

    [report] = json.loads(done.stdout)["users"]
    assert {"first_name", "phone_number", "email", "password_hash"} <= set(report["columns"])
    assert (report["dead_letters"], pin.letters()) == (2, [])
    wait_for(lambda: pin.db.value(author) == "" and pin.quiet())
    assert traces_in(everywhere(deployment)) == []

    bridge.stop()
    stored.rewind_positions(pin.db, "bridge")
    stored.forget_finished_entries(pin.db)  # As after RETENTION_DAYS: no event is known any more.
    deployment.start("bridge")
    deployment.send(b.tenant(2))
    wait_for(lambda: stored.count_finished(pin.db) >= 7 and pin.quiet())
    assert traces_in(everywhere(deployment)) == []

    path = export(b.tenant(2)["Payload"], person(5, Status="Deleted")["Payload"])
    for command in (["verify", path], ["verify", path, "--repair"], ["import", path, "--wait"]):
        done = deployment.cli(*command)
        assert done.returncode == 0, done.stdout + done.stderr
    wait_for(pin.quiet)
    assert traces_in(everywhere(deployment)) == []
    assert (pin.letters(), pin.incident_kinds()) == ([], ["RESTORED"])  # The rewind opened it.

    deployment.send(person(6))
    wait_for(lambda: pin.user()["email"] == EMAIL)
    assert pin.user()["status"] == "Invited"


@pytest.fixture
def deleted(sync):
    sync.one_by_one(b.tenant(), person(1), b.user_deleted(2))


def test_a_user_who_is_not_archived_stops_the_whole_call(deleted, pin, cli, api):
    pin.add_investor(b.THIRD_PHONE)

    ran = cli("erase", b.USER, b.INVESTOR, "--reason", "asked")

    assert (ran.code, f"{b.INVESTOR} is not Archived" in ran.err) == (1, True)
    for id, status in ((b.INVESTOR, 409), (b.new_id(), 404)):
        answer = api.post("/users/erase", json={"user_ids": [b.USER, id], "reason": "x"})
        assert answer.status_code == status
    assert cli("erase", b.USER).code == 2
    assert pin.user()["email"] == EMAIL


def test_a_dry_run_reports_the_same_and_changes_nothing(deleted, pin, api, trail, postgres):
    def erase(**options):
        given = {"user_ids": [b.USER], "reason": "asked"} | options
        return api.post("/users/erase", json=given).json()

    rehearsed = erase(dry_run=True)
    assert (pin.user()["email"], trail()) == (EMAIL, [])

    assert erase()["users"] == rehearsed["users"]
    assert traces_in(dump(postgres, pin.db)) == []
    assert [(each["action"], each["details"]) for each in trail()] == [
        ("erase", {"users": [b.USER]})
    ]
    assert erase()["users"][0]["columns"] == []


@pytest.mark.parametrize("key", [b.USER.upper().encode(), UUID(b.USER).bytes_le])
def test_an_unknown_event_under_the_users_key_is_erased_whatever_id_it_names(
    deleted, sync, pin, cli, postgres, key
):
    def unknown(key, id, **payload):
        event = b.envelope("UserDeviceAddedEvent", {"Id": id} | payload)
        return replace(record(event), key=key)

    devices = [b.new_id() for _ in range(3)]
    sync.together(*[unknown(key, id, Email=EMAIL) for id in devices[:2]])
    sync.together(unknown(b.OTHER_USER.encode(), devices[2], AddedBy=b.USER))
    assert cli("dlq", "discard", pin.letters()[0]["id"], "--reason", "not ours").code == 0

    assert cli("erase", b.USER, "--reason", "asked").code == 0

    assert traces_in(dump(postgres, pin.db)) == []
    assert [str(each["aggregate_id"]) for each in pin.letters()] == devices[2:]
    assert pin.state(devices[1]).get("status") != "DeadLettered"


def test_pins_own_user_and_a_user_with_no_row_can_be_erased(sync, pin, cli, postgres):
    pin.add_investor()
    archive_in_pin(pin, b.INVESTOR)
    sync.one_by_one(person(1), b.user_deleted(2))  # Its company never comes.

    assert cli("erase", b.INVESTOR, b.USER, "--reason", "asked").code == 0

    sync.one_by_one(b.tenant(), person(1))
    assert (pin.user(b.INVESTOR)["first_name"], pin.user()) == (None, {})
    assert traces_in(dump(postgres, pin.db)) == []


@pytest.mark.parametrize(
    "fields", [{}, {"TenantId": "no id"}, {"Status": "Gone"}, {"Version": "x"}]
)
def test_an_event_that_was_on_its_way_leaves_no_trace(deleted, sync, pin, cli, postgres, fields):
    sync.store(person(1, **fields))

    assert cli("erase", b.USER, "--reason", "asked").code == 0
    sync.work()
    sync.together(person(1, **fields))

    assert traces_in(dump(postgres, pin.db)) == []
    assert "erased" in cli("inspect", b.USER).out


def test_a_newer_snapshot_whose_status_cannot_be_read_restores_nothing(
    deleted, sync, pin, cli, postgres
):
    cli("erase", b.USER, "--reason", "asked")
    sync.together(person(3, Status=2), source="import")
    assert traces_in(dump(postgres, pin.db)) == []


@pytest.mark.parametrize("id", [b.USER, b.USER.upper(), b.USER.replace("-", "")])
def test_a_torn_record_that_names_nobody_is_found_by_the_id_in_its_bytes(
    deleted, sync, pin, cli, postgres, id
):
    sync.together(json.dumps(person(1, id=id)).encode()[:-3])
    assert cli("erase", b.USER, "--reason", "asked", "--json").json["users"][0]["dead_letters"] == 1
    assert traces_in(dump(postgres, pin.db)) == []


def test_the_report_says_what_could_still_hold_or_bring_back_the_data(sync, pin, cli):
    sync.one_by_one(b.tenant(), person(1))
    archive_in_pin(pin, b.USER)
    sync.store(person(1))

    said = cli("erase", b.USER, "--reason", "asked").out

    assert "has 1 pending event" in said and "Talent has not deleted" in said


@pytest.mark.parametrize("fields", [{"Status": "Gone"}, {"Version": "x"}])
@pytest.mark.parametrize("key", [b.USER, None])
def test_a_record_that_may_hide_a_block_of_an_erased_user_is_a_dead_letter_with_no_data(
    sync, pin, cli, postgres, export, fields, key
):
    sync.one_by_one(b.tenant(), person(1))
    archive_in_pin(pin, b.USER)
    assert cli("erase", b.USER, "--reason", "asked").code == 0

    sync.together(record(person(2, **fields), key=key))

    assert cli("dlq", "replay", "--all").code == 0
    sync.work()
    [letter] = cli("dlq", "list", "--possible-blocks", "--json").json
    assert traces_in(dump(postgres, pin.db)) == []
    body = export(b.user_blocked(2))
    assert cli("dlq", "replay", letter["id"], "--body", body, "--reason", "a block").code == 0
    sync.work()
    assert pin.db.value("SELECT identity.set_user_status(:id, 'Active')", id=b.USER) == "Blocked"
    assert pin.letters() == []


def test_a_held_deletion_is_approved_first(sync, pin, cli, setting):
    setting("MASS_CHANGE_LIMIT", 1)
    sync.one_by_one(b.tenant(), person(1), b.user(id=b.OTHER_USER, PhoneNumber=None))
    for id in (b.OTHER_USER, b.USER):
        pin.sign_in(id)
        sync.together(b.user_deleted(2, id))
    archive_in_pin(pin, b.USER)

    assert "is held" in cli("erase", b.USER, "--reason", "asked").err
    assert pin.letter_codes() == ["HELD"]


def test_a_pending_record_under_the_users_key_that_names_another_id_loses_its_bytes(
    sync, cli, database
):
    sync.one_by_one(b.tenant(), b.user(), b.user_deleted(2))
    unknown = b.envelope("ProfileChanged", {"Id": b.new_id(), "PhoneNumber": b.PHONE})
    sync.store(record(unknown, key=b.USER))

    assert cli("erase", b.USER, "--reason", "asked").code == 0
    sync.work()

    [letter] = stored.dead_letters(database)
    assert b.PHONE.encode() not in bytes(letter["record"])
