"""PIN differs from Talent's last word: what opens the incident, what closes it, and `accept`."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from msgspec.structs import replace

from tasks.periodic import prune
from tests.support import builders as b
from tests.support import stored
from tests.support.inline import record

HUGE = 638712864000000000
EARLIER, LATER, NEVER = "2026-11-01T00:00:00Z", "2026-12-02T00:00:00Z", "9999-01-01T00:00:00Z"


@pytest.fixture(autouse=True)
def companies(sync):
    sync.together(b.tenant(), b.tenant(id=b.OTHER_COMPANY))


@pytest.fixture
def accept(cli, sync):
    def run():
        ran = cli("incidents", "accept", "--kind", "contradiction", "--reason", "Talent says so")
        assert ran.code == 0
        sync.work()

    return run


def with_id_of(first, event):
    return event | {"EventId": first["EventId"]}


def from_now(**span):
    return datetime.now(UTC) + timedelta(**span)


def age_and_prune(database):
    stored.age(database, "finished entries", by="15 days")
    prune()


@pytest.mark.parametrize("at", [b.OCCURRED_AT, NEVER])
def test_a_block_under_a_bogus_version_is_an_incident_and_accepting_it_blocks(
    sync, pin, cli, accept, at
):
    sync.one_by_one(b.user(), b.user(HUGE, at=at))
    pin.sign_in()
    state = pin.state()

    sync.together(b.user_blocked(3, at=LATER))

    [incident] = cli("incidents", "list", "--json").json
    assert (incident["kind"], incident["external_id"]) == ("CONTRADICTION", b.USER)
    assert (pin.user()["status"], pin.state(), pin.history()[-1]) == ("Active", state, "stale")
    accept()
    assert pin.user()["status"] == "Blocked"
    assert pin.user()["replica_version"] == 3
    assert pin.sessions() == ["Revoked"]
    assert (pin.state()["last_applied_version"], pin.incidents()) == (3, [])
    sync.together(b.user(4, at=LATER, Email=None))
    assert (pin.user()["status"], pin.user()["email"]) == ("Active", None)
    versions = [
        row["payload"]["Version"] for row in pin.outbox() if "Access" not in row["event_type"]
    ]
    assert versions == [1, 2, 3, 4, 5]


def test_after_talent_was_restored_accepting_gives_its_last_status_and_its_last_company(
    sync, pin, accept, deliver
):
    sync.one_by_one(b.user(), b.user(2), b.user(3), b.user(4))
    block = b.user_blocked(2, at=LATER)
    moved = b.user(3, at=LATER, TenantId=b.OTHER_COMPANY)
    deliver(block, moved, block, b.user_unblocked(4, at=LATER), b.user_blocked(5, at=LATER))
    assert pin.incident_kinds() == ["CONTRADICTION"]

    accept()

    assert (pin.user()["status"], pin.user()["replica_version"]) == ("Blocked", 5)
    assert pin.roles() == [("developer-manager", b.OTHER_COMPANY)]


def test_accepting_does_not_lift_a_later_block_that_is_set_aside(sync, pin, accept):
    sync.one_by_one(b.user(), b.user_blocked(4), b.user_unblocked(2, at=LATER))
    sync.together(b.user(5, at=LATER, Status="Blocked", FullName=None))
    accept()
    assert (pin.user()["status"], pin.letter_codes()) == ("Blocked", ["INVALID_EVENT"])


def test_accepting_voids_a_bogus_dead_letter(sync, pin, accept):
    sync.one_by_one(
        b.user(5), b.user(HUGE, FullName=None), b.user(2, at=LATER, PhoneNumber=b.OTHER_PHONE)
    )
    accept()
    assert (pin.user()["phone_number"], pin.letters()) == (b.OTHER_PHONE, [])


def test_an_accepted_snapshot_that_must_wait_lets_the_next_events_apply(sync, pin, accept):
    sync.one_by_one(b.user(HUGE), b.user(2, at=LATER, TenantId=(late := b.new_id())))
    accept()
    sync.one_by_one(b.user_blocked(3, at=LATER), b.tenant(id=late))
    assert pin.user()["status"] == "Blocked"
    assert str(pin.user()["company_id"]) == late
    assert pin.incidents() == []


def test_even_when_accepted_only_a_snapshot_restores(sync, pin, accept):
    sync.one_by_one(b.user(), b.user_deleted(HUGE))
    sync.one_by_one(
        b.user(2, at=LATER, Status="Deleted", PhoneNumber=None), b.user_unblocked(3, at=LATER)
    )
    accept()
    assert pin.user()["status"] == "Archived"
    sync.together(b.user(4, at=LATER))
    assert (pin.user()["status"], pin.roles()) == ("Invited", [])


def test_a_known_event_id_with_a_higher_version_is_one_incident_however_often(sync, pin, accept):
    sync.together(first := b.user())
    reuse = with_id_of(first, b.user_blocked(2))
    sync.one_by_one(reuse, reuse)
    assert (pin.incident_kinds(), pin.user()["status"]) == (["CONTRADICTION"], "Invited")
    accept()
    sync.one_by_one(b.user_unblocked(3), reuse)
    assert (pin.incidents(), pin.user()["status"]) == ([], "Invited")
    assert sum(row["event_type"] == "UserBlockedKafkaEvent" for row in pin.outbox()) == 1


@pytest.mark.parametrize("pruned_before", [True, False])
def test_a_record_from_before_the_accepted_ones_never_applies_again(
    sync, pin, database, accept, pruned_before
):
    bogus = record(event := b.user(HUGE))
    sync.together(bogus)
    if pruned_before:
        age_and_prune(database)
    sync.together(b.user_blocked(3, at=LATER))
    age_and_prune(database)  # The last word outlasts it.
    accept()
    age_and_prune(database)

    sync.together(bogus, source="reread")
    if not pruned_before:
        sync.together(event)

    assert pin.user()["status"] == "Blocked"
    assert pin.user()["replica_version"] == 3
    assert pin.incidents() == []


@pytest.mark.parametrize(
    ("agreement", "status"),
    [
        (b.user_unblocked(3, at=LATER), "Invited"),
        (b.user_blocked(3, at=LATER), "Blocked"),
        (b.user(3, at=LATER), "Invited"),
    ],
    ids=["an unblock", "a block", "a snapshot"],
)
def test_a_contradiction_closes_by_itself_once_pin_holds_the_last_word(
    sync, pin, trail, deliver, agreement, status
):
    sync.one_by_one(b.user(2), b.user_blocked(2, at=LATER))
    assert pin.incident_kinds() == ["CONTRADICTION"]
    deliver(b.user_blocked(1, at=LATER), agreement)
    assert (pin.incidents(), pin.user()["status"]) == ([], status)
    assert [(each["actor"], each["action"]) for each in trail()] == [("system", "close")]


def test_a_status_event_ends_no_dispute_over_the_phone(sync, pin):
    sync.one_by_one(b.user(2), b.user(2, at=LATER, PhoneNumber=b.OTHER_PHONE))
    sync.together(b.user_unblocked(3, at=LATER))
    assert pin.incident_kinds() == ["CONTRADICTION"]


def test_an_export_that_is_older_than_the_disputed_block_does_not_close_it(sync, pin):
    sync.one_by_one(first := b.user(), with_id_of(first, b.user_blocked(3)))
    sync.together(b.user(2), source="import")
    assert pin.incident_kinds() == ["CONTRADICTION"]


def test_closing_leaves_the_event_skipped_and_a_later_one_opens_another(sync, pin, cli, accept):
    sync.one_by_one(b.user(5), b.user(2, at=LATER, PhoneNumber=b.OTHER_PHONE))
    assert cli("incidents", "close", pin.incidents()[0]["id"], "--reason", "test data").code == 0
    sync.together(b.user_blocked(3, at=LATER))
    accept()
    assert (pin.user()["status"], pin.user()["phone_number"]) == ("Blocked", b.PHONE)


def test_a_tenant_can_contradict_too(sync, pin, accept):
    sync.one_by_one(b.tenant(HUGE), b.tenant_blocked(2, at=LATER))
    accept()
    assert pin.company()["status"] == "Suspended"


def test_a_clock_that_is_a_little_ahead_hides_no_block(sync, pin):
    sync.one_by_one(b.user(HUGE), b.user_blocked(3, at=from_now(seconds=30).isoformat()))
    assert pin.incident_kinds() == ["CONTRADICTION"]


@pytest.mark.parametrize(
    "event",
    [
        b.user_blocked(2, at=EARLIER),
        b.user(2, at=LATER, Email=None, FullName=b.full_name("Other")),
        b.user_unblocked(2, at=LATER),
    ],
    ids=["it occurred earlier", "only its name differs", "it agrees"],
)
def test_an_ordinary_stale_event_opens_nothing(sync, pin, event):
    sync.one_by_one(b.user(5), event)
    assert (pin.history()[-1], pin.incidents()) == ("stale", [])


def test_a_redelivery_or_a_re_read_opens_nothing_even_after_pruning(sync, pin, database):
    records = [record(each) for each in (b.user(), b.user_blocked(2), b.user_unblocked(3))]
    sync.one_by_one(*records)
    sync.together(*[replace(each, position="elsewhere") for each in records])
    age_and_prune(database)
    sync.together(*records, source="reread")
    assert (pin.user()["status"], pin.incidents()) == ("Invited", [])


def test_old_events_that_arrive_after_an_import_open_nothing(sync, pin):
    sync.together(b.user())
    old = b.user(2, at=LATER), b.user_blocked(3, at=LATER), b.user_unblocked(4, at=LATER)
    sent_at = int(from_now(minutes=-1).timestamp() * 1000)
    sync.together(b.user(5, at=EARLIER, PhoneNumber=b.OTHER_PHONE), source="import")
    sync.one_by_one(*[record(each, timestamp=sent_at) for each in old])
    assert stored.incidents(pin.db) == []


def test_a_stale_event_that_agrees_with_a_set_aside_snapshot_opens_nothing(sync, pin):
    sync.one_by_one(b.user(2), b.user(3, TenantId=(late := b.new_id())))
    sync.together(b.user(2, at=LATER, TenantId=late))
    assert pin.incidents() == []


def test_a_block_that_an_earlier_import_outranks_is_an_incident(sync, pin, accept):
    sync.together(b.user(999), source="import")
    pin.sign_in()
    sync.together(b.user_blocked(2))
    assert (pin.incident_kinds(), pin.user()["status"]) == (["CONTRADICTION"], "Active")
    accept()
    assert (pin.user()["status"], pin.sessions(), pin.incidents()) == ("Blocked", ["Revoked"], [])


@pytest.mark.parametrize("source", ["import", "repair"])
def test_an_old_export_does_not_undo_an_accepted_block_and_verify_reports_it(
    sync, pin, cli, export, accept, source
):
    sync.one_by_one(b.user(10), b.user_blocked(8, at=LATER))
    accept()

    sync.together(last_night := b.user(10), source=source)

    assert (pin.user()["status"], pin.user()["replica_version"]) == ("Blocked", 8)
    assert pin.history()[-1] == "abandoned"
    ran = cli("verify", export(last_night["Payload"]), "--only", b.USER, "--json")
    assert ran.code == 1
    assert [each["external_id"] for each in json.loads(ran.out)["items"]] == [b.USER]
    sync.together(b.user_unblocked(9, at=LATER))
    assert (pin.user()["status"], pin.incidents()) == ("Invited", [])


def test_a_waiting_snapshot_that_lifts_a_later_block_is_an_incident(sync, pin, accept):
    sync.one_by_one(b.user(), b.user(999, TenantId=(late := b.new_id())))
    sync.together(b.user_blocked(2, at=LATER))
    assert (pin.user()["status"], pin.incidents()) == ("Blocked", [])

    sync.together(b.tenant(id=late))

    assert pin.incident_kinds() == ["CONTRADICTION"]
    accept()
    assert (pin.user()["status"], str(pin.user()["company_id"])) == ("Blocked", late)


@pytest.mark.parametrize("resolution", ["discarded", "corrected"])
@pytest.mark.parametrize(
    ("restriction", "lifting", "meanwhile"),
    [(b.user_blocked, b.user_unblocked, "Blocked"), (b.user_deleted, b.user, "Archived")],
    ids=["a block", "a deletion"],
)
def test_a_flawed_event_under_a_bogus_version_locks_nobody_out_for_good(
    sync, pin, cli, accept, export, resolution, restriction, lifting, meanwhile
):
    sync.one_by_one(b.user(), flawed := restriction(999, at="yesterday"))
    [letter] = pin.letters()
    if resolution == "discarded":
        assert cli("dlq", "discard", letter["id"], "--reason", "a test event").code == 0
    else:
        body = export(flawed | {"OccurredAt": EARLIER})
        assert cli("dlq", "replay", letter["id"], "--body", body).code == 0
    sync.together()
    assert (pin.letters(), pin.incidents()) == ([], [])

    sync.together(lifting(3, at=LATER))

    assert (pin.incident_kinds(), pin.user()["status"]) == (["CONTRADICTION"], meanwhile)
    accept()
    assert (pin.user()["status"], pin.user()["replica_version"]) == ("Invited", 3)


def test_erasing_a_user_whose_letter_has_a_bogus_version_locks_nobody_out_for_good(
    sync, pin, cli, accept
):
    sync.one_by_one(b.user(), b.user_deleted(999, at="yesterday"))
    assert cli("erase", b.USER, "--reason", "asked").code == 0

    sync.together(b.user(3, at=LATER))

    assert (pin.incident_kinds(), pin.user()["phone_number"]) == (["CONTRADICTION"], None)
    accept()
    assert (pin.user()["status"], pin.user()["phone_number"]) == ("Invited", b.PHONE)


@pytest.mark.parametrize(
    ("version", "offset", "zone"),
    [
        (2, timedelta(milliseconds=-5), UTC),
        (999, timedelta(hours=3), None),
        (999, timedelta(days=9999), UTC),
    ],
    ids=["the same Version, 5 ms earlier", "Moscow time with no zone", "the far future"],
)
def test_an_odd_time_hides_no_block(sync, pin, accept, version, offset, zone):
    now = from_now()
    blocked_at = (now + offset).replace(tzinfo=zone)
    sync.one_by_one(
        b.user(version, at=now.isoformat()), b.user_blocked(2, at=blocked_at.isoformat())
    )
    assert (pin.incident_kinds(), pin.user()["status"]) == (["CONTRADICTION"], "Invited")
    accept()
    assert pin.user()["status"] == "Blocked"


@pytest.mark.parametrize(
    ("third", "fourth", "status"),
    [(b.user_blocked, b.user_unblocked, "Invited"), (b.user_unblocked, b.user_blocked, "Blocked")],
    ids=["unblocked last", "blocked last"],
)
def test_a_move_that_status_events_overtook_is_an_incident_and_accepting_it_keeps_their_status(
    pin, accept, deliver, third, fourth, status
):
    moved = b.user(2, TenantId=b.OTHER_COMPANY, PhoneNumber=b.OTHER_PHONE)
    deliver(b.user(at=EARLIER), third(3, at=LATER), fourth(4, at=LATER), moved)
    [incident] = pin.incidents()
    assert "differs in phone and company" in incident["detail"]

    accept()

    row = pin.user()
    assert row["status"] == status
    assert row["phone_number"] == b.OTHER_PHONE
    assert row["replica_version"] == 4
    assert (pin.roles(), pin.incidents()) == ([("developer-manager", b.OTHER_COMPANY)], [])


@pytest.mark.parametrize("position", ["the same", "another"])
def test_a_record_that_comes_again_after_pruning_opens_nothing(sync, pin, database, position):
    first = record(b.user())
    sync.one_by_one(first, b.user_blocked(2))
    age_and_prune(database)
    sync.together(first if position == "the same" else replace(first, position="elsewhere"))
    assert (pin.user()["status"], stored.incidents(database)) == ("Blocked", [])


def test_a_fast_clock_that_sends_its_history_again_opens_nothing(sync, pin, database):
    for _ in range(2):
        for version, build in enumerate([b.user, b.user_blocked, b.user, b.user_blocked], 1):
            sync.store(build(version, at=from_now(hours=3).isoformat()))
            sync.work()
    sync.watch()
    assert (pin.user()["status"], stored.incidents(database)) == ("Blocked", [])


def test_a_dispute_opens_nothing_while_the_aggregate_has_an_unread_event(sync, pin):
    sync.store(b.user(5), b.user_blocked(2, at=LATER))
    sync.work()
    sync.store(b.user(3, at=LATER, PhoneNumber=b.OTHER_PHONE))
    sync.watch()
    assert pin.incidents() == []
    sync.work()
    sync.watch()
    assert pin.incident_kinds() == ["CONTRADICTION"]


def test_the_outranking_snapshot_does_not_end_the_dispute_by_being_sent_again(sync, pin):
    sync.one_by_one(b.user(901, at=EARLIER), b.user_blocked(3, at=LATER))

    sync.together(b.user(901, at=EARLIER))

    assert pin.incident_kinds() == ["CONTRADICTION"]


def test_a_snapshot_that_an_unblock_overtook_still_says_that_the_deletion_is_over(
    sync, pin, accept
):
    sync.one_by_one(
        b.user(at=EARLIER), b.user_deleted(2, at=EARLIER), b.user_unblocked(4, at=LATER)
    )
    sync.together(b.user(3, Status="Blocked"))
    assert (pin.incident_kinds(), pin.user()["status"]) == (["CONTRADICTION"], "Archived")
    accept()
    assert (pin.user()["status"], pin.user()["replica_version"]) == ("Invited", 4)


def test_a_dead_letter_that_an_accept_voids_is_the_last_word_on_the_company_again(
    sync, pin, accept
):
    sync.one_by_one(
        b.user(), b.user_blocked(900), b.user(901, Status="Blocked", TenantId=b.new_id())
    )
    sync.together(b.user_unblocked(4, at=LATER))
    accept()
    sync.watch()
    [incident] = pin.incidents()
    assert (pin.user()["status"], "differs in company" in incident["detail"]) == ("Invited", True)


def test_an_import_that_was_made_before_a_record_does_not_silence_it(sync, pin):
    sync.together(b.user(901, TenantId=(late := b.new_id())), source="import")
    sync.together(b.user(2, at=LATER))
    sync.together(b.tenant(id=late))
    assert pin.incident_kinds() == ["CONTRADICTION"]


def test_an_import_mends_a_flawed_snapshot_of_its_own_version(sync, pin):
    sync.one_by_one(b.user(), b.user(2, at=LATER, PhoneNumber="?"))
    sync.together(b.user(2, PhoneNumber=b.OTHER_PHONE), source="import")
    assert (pin.letters(), pin.incidents()) == ([], [])


def test_an_import_that_mends_a_flawed_snapshot_is_compared_in_its_place(sync, pin):
    sync.one_by_one(b.user(), b.user(2, at=LATER, Status="Blocked", TenantId=b.new_id()))
    sync.together(b.user(2, at=LATER, TenantId="?"))
    sync.together(b.user(2), source="import")
    assert (pin.user()["status"], pin.incident_kinds()) == ("Blocked", ["CONTRADICTION"])


def test_a_redelivery_does_not_replace_the_dead_letter_of_an_accept(sync, pin, accept):
    sync.one_by_one(b.user(HUGE), flawed := b.user(2, at=LATER, TenantId="?"))
    accept()
    letters = pin.letters()
    sync.together(flawed)
    assert (len(letters), pin.letters()) == (1, letters)


def test_one_unreadable_number_does_not_excuse_another(sync, pin):
    sync.one_by_one(b.user(), b.user(904, PhoneNumber="?"), b.user(2, at=LATER, PhoneNumber="??"))
    assert (pin.letter_codes(), pin.incident_kinds()) == (["INVALID_EVENT"], ["CONTRADICTION"])


def test_a_dead_letter_whose_version_was_wrong_makes_nothing_old_news(sync, pin):
    missing = b.new_id()
    sync.one_by_one(b.user(8, at=EARLIER), b.user(902, TenantId=missing), b.user(8, at=LATER))
    sync.one_by_one(b.user(902, at=EARLIER, TenantId=missing), b.user(8, at=EARLIER))
    assert pin.incident_kinds() == ["CONTRADICTION"]
