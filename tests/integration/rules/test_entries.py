"""Duplicates, waiting, dead letters and sync states."""

from uuid import UUID

import pytest
from confluent_kafka import KafkaError
from sqlalchemy import text

from db.engine import transaction
from db.errors import Refused
from db.heartbeats import Heartbeat
from db.reports import overview
from domain.records import Record
from runtime.errors import Outage
from runtime.kafka import outage
from tests.support import builders as b
from tests.support import stored
from tests.support.inline import record

MISSING = b.new_id()
ZEROS = "00000000-0000-0000-0000-000000000000"


@pytest.mark.parametrize("deliver", ["together", "one_by_one"])
def test_r1_a_known_event_id_changes_and_publishes_nothing_whatever_its_body(sync, pin, deliver):
    first = b.user()
    getattr(sync, deliver)(first, first, b.with_fields(first, Version=9, Status="Blocked"))
    assert (pin.user()["status"], len(pin.outbox())) == ("Invited", 2)
    assert pin.history() == ["applied", "duplicate", "duplicate"]
    assert pin.counter("talent_sync_stale_events_total") == 0


@pytest.mark.parametrize("deliver", ["together", "one_by_one"])
@pytest.mark.parametrize(
    "wrong", [{"Status": "Frozen"}, {"Version": "x"}, {"PhoneNumber": b.OTHER_PHONE}]
)
def test_r1_an_open_dead_letter_sent_again_is_replayed_with_the_new_body(sync, pin, deliver, wrong):
    pin.add_investor(b.OTHER_PHONE)
    good = b.user()
    getattr(sync, deliver)(b.with_fields(good, **wrong), good)
    assert (pin.user()["phone_number"], pin.state()["status"]) == (b.PHONE, "Synced")
    assert pin.history() == ["resent", "applied"]


def test_r1_a_resent_letter_keeps_its_place_behind_a_later_block(sync, pin):
    second = b.user(2, Email=None)
    sync.one_by_one(b.user(), b.with_fields(second, FullName=None), b.user_blocked(3), second)
    assert (pin.user()["email"], pin.user()["status"]) == (None, "Blocked")


def test_r1_the_all_zero_event_id_counts_as_missing(sync, pin):
    sync.together(b.user() | {"EventId": ZEROS}, b.user() | {"EventId": ZEROS})
    assert pin.letter_codes() == ["INVALID_EVENT"] * 2
    assert "EventId" in pin.state()["last_error"]


def test_records_that_are_read_again_change_nothing_dead_letters_and_resends_included(
    sync, pin, database
):
    wrong = b.user(2, Status="Frozen")
    records = [record(each) for each in (b.user(), wrong, wrong, b"junk")]
    sync.one_by_one(*records)
    before = stored.everything(database), stored.counters(database)
    sync.together(*records)
    assert (stored.everything(database), stored.counters(database)) == before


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
    assert (pin.user()["status"], pin.state()["status"], pin.state()["last_error"]) == (
        "Invited",
        "Synced",
        None,
    )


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


def test_a_set_aside_snapshot_holds_up_neither_its_neighbours_nor_its_later_events(sync, pin):
    sync.together(
        b.user(),
        b.user(2, FullName=None),
        b.user_blocked(3),
        b.user(id=b.OTHER_USER, PhoneNumber=None),
    )
    assert (pin.history(), pin.history(b.OTHER_USER)) == (
        ["applied", "dead", "applied"],
        ["applied"],
    )


def test_conflict_outranks_other_dead_letters_in_the_sync_state(sync, pin):
    pin.add_investor(b.PHONE)
    sync.one_by_one(b.user(), b.envelope("UserRenamedEvent", {"Id": b.USER}))
    assert (pin.state()["status"], pin.letter_codes()) == (
        "Conflict",
        ["PHONE_CONFLICT", "UNKNOWN_EVENT"],
    )
    sync.together(b.user(2, PhoneNumber=None))
    assert pin.state()["status"] == "DeadLettered"
    assert pin.state()["last_error"].startswith("IDENTITY_SYNC_UNKNOWN_EVENT")


def test_an_unreadable_record_belongs_to_the_aggregate_that_its_key_names(sync, pin):
    sync.together(junk := record(b"{", key=b.USER, headers=(("origin", b"x"),)))
    [letter] = pin.letters()
    assert Record.unpack(bytes(letter["record"])) == junk
    assert (pin.state()["last_event_id"], pin.state()["last_event_at"]) == (
        UUID(ZEROS),
        letter["received_at"],
    )


def test_an_unreadable_record_that_names_nobody_has_no_sync_state(sync, pin):
    sync.together(b"{", b"[]")
    assert (pin.letter_codes(), pin.state(ZEROS)) == (["INVALID_EVENT"] * 2, {})


def test_a_tombstone_is_a_dead_letter_for_a_live_user_only(sync, pin):
    sync.together(b.user(), record(None, key=b.USER), record(None, key=b.OTHER_USER))
    assert (pin.letter_codes(), pin.history(b.OTHER_USER)) == (["TOMBSTONE"], ["tombstone"])


def test_an_aggregate_with_only_a_status_event_awaits_a_snapshot_unless_it_was_deleted(sync):
    def awaiting():
        with transaction() as connection:
            return overview.backlog(connection).awaiting_snapshot

    sync.together(b.user_blocked(3), b.user_deleted(2, b.OTHER_USER))
    assert awaiting() == 1
    sync.together(b.user(2), source="import")
    assert awaiting() == 0


def test_an_unexpected_error_ends_one_aggregate_as_internal_and_the_others_apply(
    sync, pin, database
):
    keys = [b.new_id() for _ in range(9)]
    database.run(f"ALTER TABLE identity.users ADD CONSTRAINT trap CHECK (id <> '{keys[5]}')")
    sync.together(*[b.user(id=key, PhoneNumber=None) for key in keys])
    assert [pin.history(key) for key in keys] == [["applied"]] * 5 + [["waiting"]] + [
        ["applied"]
    ] * 3
    sync.retry(2)
    assert (
        pin.state(keys[5])["last_error"]
        == "IDENTITY_SYNC_INTERNAL: PostgreSQL raised CheckViolation on trap"
    )


def test_a_snapshot_that_fails_unexpectedly_still_blocks_and_holds_up_no_later_event(
    sync, pin, database
):
    sync.together(b.user())
    database.run("ALTER TABLE identity.users ADD CHECK (email IS NOT NULL)")
    sync.together(b.user(2, Email=None, Status="Blocked"))
    assert pin.user()["status"] == "Blocked"
    sync.together(b.user(3, Email=None), b.user_deleted(4))
    assert pin.history() == ["applied", "superseded", "waiting", "applied"]


def test_more_events_than_one_transaction_takes_apply_in_order(sync, pin):
    count = 5_000
    sync.store(*[b.user(version) for version in range(1, count + 1)])
    assert len(sync.task("User", b.USER)) == 2
    assert (pin.user()["replica_version"], pin.user()["version"]) == (count, count)


@pytest.mark.parametrize("beside", [(), (b"junk",)])
def test_r1_a_letter_that_named_nobody_is_replayed_when_sent_again_with_its_id(sync, pin, beside):
    good = b.user()
    sync.together(b.with_fields(good, Id="?"))
    sync.together(good, *beside)
    assert (pin.user()["status"], len(pin.letters())) == ("Invited", len(beside))


def test_r1_one_event_id_on_two_aggregates_is_two_events(sync, pin):
    sync.together(b.user(), b.user(id=b.OTHER_USER, PhoneNumber=None))
    block = b.user_blocked(2)
    sync.one_by_one(block, b.with_fields(block, Id=b.OTHER_USER))
    assert (pin.user()["status"], pin.user(b.OTHER_USER)["status"]) == ("Blocked", "Blocked")


def test_r1_another_aggregates_event_closes_no_letter_with_its_event_id(sync, pin):
    good = b.user()
    sync.one_by_one(b.with_fields(good, Id=b.OTHER_USER, FullName=None), good)
    assert (pin.history(), pin.history(b.OTHER_USER)) == (["applied"], ["dead"])


def test_r1_the_new_body_of_a_letter_also_decides_its_status(sync, pin):
    second = b.user(2)
    sync.one_by_one(b.user(), b.with_fields(second, Status="Blocked", PhoneNumber="?"), second)
    assert pin.user()["status"] == "Invited"


def test_r1_each_import_of_an_open_letter_replays_it(sync, pin):
    pin.add_investor(b.PHONE)
    item = record(b.user())
    sync.one_by_one(item, item, source="import")
    pin.update_user(b.INVESTOR, phone_number=None)
    sync.together(item, source="import")
    assert (pin.user()["phone_number"], pin.letters()) == (b.PHONE, [])


def test_before_anything_is_applied_the_sync_state_describes_the_open_letter(sync, pin):
    sync.one_by_one(b.user(FullName=None), second := b.user(2, Status="Frozen"))
    assert pin.state()["last_event_id"] == UUID(second["EventId"])
    sync.one_by_one(third := b.user(3), b.user(4, FullName=None))
    assert pin.state()["last_event_id"] == UUID(third["EventId"])


def test_a_topic_that_does_not_exist_excuses_no_attempt(sync, pin):
    Heartbeat("bridge").beat(outage(KafkaError(KafkaError.UNKNOWN_TOPIC_OR_PART), "tenants"))
    sync.together(b.user(TenantId=MISSING))
    sync.retry(2)
    assert pin.history() == ["dead"]


def test_a_row_that_pin_keeps_locked_holds_up_only_its_own_events_and_uses_no_attempt(
    sync, pin, database
):
    sync.together(b.user())
    sync.store(b.user_blocked(2), b.user_unblocked(3), b.user(id=b.OTHER_USER, PhoneNumber=None))
    with database.engine.begin() as other_code:
        other_code.execute(text("UPDATE identity.users SET status = 'Active'"))
        commits = sync.task("User", b.USER, b.OTHER_USER)
    assert [commit.put_off for commit in commits] == [{UUID(b.USER)}]
    assert (pin.history(), pin.history(b.OTHER_USER)) == (
        ["applied", "pending", "pending"],
        ["applied"],
    )
    sync.retry()
    assert (pin.history(), pin.user()["status"]) == (["applied"] * 3, "Active")


def test_r1_the_new_body_of_a_letter_decides_its_status_even_if_it_must_wait(sync, pin):
    second = b.user(2, TenantId=MISSING)
    sync.one_by_one(b.user(), b.with_fields(second, Status="Blocked", PhoneNumber="?"), second)
    sync.together(b.tenant(id=MISSING))
    assert pin.user()["status"] == "Invited"


def test_a_batch_that_is_cut_short_lets_no_retry_overtake_a_block(sync, pin, database):
    large = {"TenantId": MISSING, "FullName": b.full_name("x" * 240_000)}
    sync.together(b.user(**large))
    sync.store(b.tenant(id=MISSING), *[b.user_blocked(2, f"0{b.new_id()[1:]}") for _ in range(33)])
    sync.store(b.user_blocked(2))
    sync.task("Tenant", MISSING)
    sync.retry()
    assert [row["payload"].get("Status") for row in pin.outbox()] == [None, "Blocked", None]


def test_a_refusal_of_every_outbox_row_is_an_outage_and_uses_no_attempt(sync, pin, database):
    sync.together(b.user(), b.user(id=b.OTHER_USER, PhoneNumber=None))
    database.run("ALTER TABLE identity.outbox ADD CHECK (false) NOT VALID")
    with pytest.raises(Refused):
        sync.together(b.user_blocked(2))
    assert pin.history() == ["applied", "pending"]


@pytest.mark.parametrize(
    "bad",
    [
        {"OccurredAt": "0001-01-01T00:00:00+03:00"},
        {"OccurredAt": None},
        {"EventId": ZEROS},
        {"EventId": {}},
        {"CorrelationId": ["a"]},
    ],
)
@pytest.mark.parametrize(
    ("build", "status"),
    [
        (b.user_blocked, "Blocked"),
        (b.user_deleted, "Archived"),
        (lambda at: b.user(at, Status="Blocked"), "Blocked"),
    ],
)
def test_a_block_with_a_bad_envelope_is_a_dead_letter_and_applies_at_once(
    sync, pin, bad, build, status
):
    sync.together(b.user())
    pin.sign_in()
    sync.together(build(2) | bad)
    assert (pin.user()["status"], pin.sessions(), pin.letter_codes()) == (
        status,
        ["Revoked"],
        ["INVALID_EVENT"],
    )
    assert next(iter(bad)) in pin.state()["last_error"]
    sync.together(b.user(3))
    assert (pin.user()["status"], pin.letters()) == ("Active", [])


def test_an_unblock_with_a_bad_envelope_waits(sync, pin):
    sync.one_by_one(b.user(), b.user_blocked(2), b.user_unblocked(3) | {"OccurredAt": "?"})
    assert (pin.user()["status"], pin.letter_codes()) == ("Blocked", ["INVALID_EVENT"])


def test_a_block_that_could_not_be_written_is_not_lost_when_a_set_aside_snapshot_supersedes_it(
    sync, pin, database
):
    sync.together(b.user())
    database.run("ALTER TABLE identity.users ADD CONSTRAINT trap CHECK (status <> 'Blocked')")
    sync.together(b.user(2, Status="Blocked"))
    database.run("ALTER TABLE identity.users DROP CONSTRAINT trap")
    sync.together(b.user(3, Status="Frozen"))
    assert (pin.history(), pin.user()["status"]) == (["applied", "superseded", "dead"], "Blocked")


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


def test_a_sync_state_that_other_code_left_does_not_stop_a_new_user(sync, pin, database):
    database.run(
        """
        INSERT INTO identity.talent_sync_states (aggregate_type, external_id, local_id, last_event_id,
            last_event_at, status)
        VALUES ('User', :id, :id, :id, now(), 'DeadLettered')
        """,
        id=b.USER,
    )

    sync.together(b.user(), b.user(id=b.OTHER_USER, PhoneNumber=b.OTHER_PHONE))

    assert [pin.state(key)["status"] for key in (b.USER, b.OTHER_USER)] == ["Synced", "Synced"]
    assert pin.history() == ["applied"]


@pytest.mark.parametrize(
    "name", ["a\nb", "a\tb\x01c", 'a"b', "a\\nb", "a\\", "{a,b}", "NULL", "null"]
)
def test_a_name_is_stored_as_it_came_whatever_its_characters(sync, pin, name):
    sync.together(b.user(FullName=b.full_name(first=name, middle=None)))
    sync.together(b.user(2, FullName=b.full_name(first=name, last=name, middle=None)))

    user = pin.user()
    assert (user["first_name"], user["last_name"], user["middle_name"]) == (name, name, None)
