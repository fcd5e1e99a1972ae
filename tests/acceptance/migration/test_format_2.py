"""A database that release 0.2.0 filled migrates whole, under the same ids, and its work goes on.

The tests share one deployment. Each stage is a fixture that notes what it saw, and each test that
acts has users of its own, so the tests may run in any order.
"""

import copy
import re
from collections import Counter
from types import SimpleNamespace

import pytest

from devstack.process import stop_all
from tests.support import broker, upgrades
from tests.support import builders as b
from tests.support.pin import Pin
from tests.support.released import FORMAT_2
from tests.support.upgrades import letter_ids, manager, run, wait_for_status
from tests.support.waiting import wait_for

LATE_COMPANY, OWN_COMPANY = b.new_id(), b.new_id()
FIRST_LOSS, APPROVED, REJECTED, LATER_LOSS, CONTRADICTED = SIGNED_IN = [
    b.new_id() for _ in range(5)
]
ERASED, PARKED, REMEMBERED, ENUM, REPLAYED, DISCARDED, WAITING, UNSENT, PENDING = OTHERS = [
    b.new_id() for _ in range(9)
]
AGGREGATES = (b.COMPANY, OWN_COMPANY, b.USER, *SIGNED_IN, *OTHERS)
ERASED_EMAIL, ERASED_PHONE = "to.be.erased@example.com", "+79165550099"
LATER = "2026-12-02T00:00:00Z"
ENUM_NUMBERS = {"Status": {"1": "Active"}}
DEFAULT_ROLE = ("developer-manager", b.COMPANY)


@pytest.fixture(scope="module")
def deployment(deploy):
    settings = {"mass_change_limit": 1, "retry_base_seconds": 300, "worker_concurrency": 1}
    with deploy(migrated=False, **settings) as deployment:
        yield deployment


@pytest.fixture(scope="module")
def pin(deployment):
    return Pin(deployment.db)


def fill(deployment, pin):
    """Leave every kind of unfinished work behind, through the release's own roles and commands."""
    users_topic = deployment.topics.users_topic
    deployment.cli("migrate").check_returncode()
    broker.configure(deployment, deployment.topics.pin_users_topic, max_message_bytes=10_000)
    pin.add_investor()
    pin.add_company(OWN_COMPANY)
    bridge, worker, *publishing = deployment.start(
        "bridge", "worker --queues sync", "worker --queues outbox,dlq", "beat", "news"
    )
    deployment.send(b.tenant())
    wait_for(pin.company)
    deployment.send(*(manager(key, PhoneNumber=b.new_phone()) for key in SIGNED_IN))
    wait_for(lambda: all(map(pin.user, SIGNED_IN)))
    for key in SIGNED_IN:
        pin.sign_in(key)
    deployment.send(b.user_blocked(2, FIRST_LOSS))
    wait_for(lambda: pin.user(FIRST_LOSS)["status"] == "Blocked")

    deployment.send(b.user_deleted(2, APPROVED), b.user_deleted(2, REJECTED))
    phone = pin.user(CONTRADICTED)["phone_number"]
    deployment.send(
        manager(CONTRADICTED, 999, PhoneNumber=phone),
        b.user_blocked(2, CONTRADICTED, at=LATER),
        manager(CONTRADICTED, 3, at=LATER, PhoneNumber=phone, Status="Blocked", Email=None),
    )
    deployment.send(
        manager(ERASED, Email=ERASED_EMAIL, PhoneNumber=ERASED_PHONE),
        manager(ERASED, 2, Email=ERASED_EMAIL, PhoneNumber=ERASED_PHONE, FullName=None),
        b.user_deleted(3, ERASED),
    )
    deployment.send(
        b.user(),  # The investor has this number.
        b.tenant(id=OWN_COMPANY),
        b.user_blocked(5, REMEMBERED),
        manager(PARKED, FullName=b.full_name("x" * 20_000)),
        manager(ENUM, Status=1),
        manager(REPLAYED, Status=1),
        manager(DISCARDED, FullName=None),
        manager(WAITING, TenantId=LATE_COMPANY),
    )
    deployment.send_raw(users_topic, "no id", b"\xff junk", {"origin": "test"})
    wait_for_status(deployment, dead_letters=9, waiting=1, incidents=3, pending=0, outbox=0)
    letters = letter_ids(deployment)
    run(
        deployment,
        ["dlq", "discard", letters[DISCARDED, "INVALID_EVENT"], "--reason", "a test record"],
        ["erase", ERASED, "--reason", "asked to be forgotten"],
    )
    wait_for(lambda: pin.author(ERASED).get("source_version") == pin.user(ERASED)["version"])
    stop_all(publishing)
    broker.configure(deployment, deployment.topics.pin_users_topic, max_message_bytes=1_000_000)

    deployment.send(manager(UNSENT), b.user_blocked(2, UNSENT))
    wait_for(lambda: pin.user(UNSENT).get("status") == "Blocked")
    worker.stop()
    replay = ("dlq", "replay", letters[REPLAYED, "UNKNOWN_ENUM"])
    deployment.cli(*replay, enum_numbers=ENUM_NUMBERS).check_returncode()
    deployment.send(manager(PENDING), b.user_blocked(2, PENDING))
    wait_for_status(deployment, pending=3)
    bridge.stop()


def state(deployment):
    reports = upgrades.reports(deployment, AGGREGATES, "incidents list")
    return upgrades.shared_tables(deployment) | reports


@pytest.fixture(scope="module")
def migrated(deployment, pin, released):
    """Fill the database with the release's code, and migrate it with ours."""
    deployment.env |= released(FORMAT_2)
    fill(deployment, pin)
    [letters] = run(deployment, ["dlq", "list"])
    records = upgrades.original_records(deployment, letters)
    before = state(deployment) | {"counters": upgrades.counters(deployment), "records": records}
    unsent = deployment.db.rows("""
        SELECT event_id::text, event_type, payload, parked_at FROM identity.outbox
        WHERE sent_at IS NULL ORDER BY id
    """)
    del deployment.env["PYTHONPATH"]
    deployment.cli("migrate").check_returncode()
    after = state(deployment) | {"counters": upgrades.counters(deployment)}
    after["records"] = upgrades.original_records(deployment, letters)
    return SimpleNamespace(before=before, after=after, unsent=unsent)


@pytest.fixture(scope="module")
def resumed(deployment, migrated):
    """Let our workers finish what was left, and then read Talent's topics again from offset 0."""
    deployment.start("worker", "beat")
    wait_for_status(deployment, pending=0, outbox=0)
    finished = state(deployment) | {"messages": upgrades.messages(deployment)}
    upgrades.read_again_from_the_start(deployment)
    wait_for_status(deployment, pending=0, outbox=0)
    read_again = state(deployment) | {"messages": upgrades.messages(deployment)}
    return SimpleNamespace(finished=finished, read_again=read_again, letters=letter_ids(deployment))


def tables_that_mention(db, text):
    """Return the tables that hold the text in any column, as text or within bytes."""
    tables = db.value("SELECT array_agg(relid::regclass::text) FROM pg_stat_user_tables")
    query = (
        "SELECT count(*) FROM {} row WHERE strpos(row::text, :text) + strpos(row::text, :hex) > 0"
    )
    spellings = {"text": text, "hex": text.encode().hex()}
    return [table for table in tables if db.value(query.format(table), **spellings)]


def test_the_release_left_every_kind_of_unfinished_work(migrated):
    before = migrated.before
    assert all(before.values()) and all(before["status"].values())
    codes = Counter(each["code"].removeprefix("IDENTITY_SYNC_") for each in before["dlq list"])
    once = ("PHONE_CONFLICT", "ID_CONFLICT", "UNKNOWN_ENUM", "INVALID_EVENT")
    assert codes == {"HELD": 2} | dict.fromkeys(once, 1)
    kinds = sorted(each["kind"] for each in before["incidents list"])
    assert kinds == ["CONTRADICTION", "MASS_CHANGE", "UNPUBLISHABLE"]
    assert [bool(row["parked_at"]) for row in migrated.unsent] == [True, *[False] * 4]


def test_every_table_report_counter_and_record_is_as_it_was(migrated):
    named = r"Version \d+ is dead letter \d+|Version \d+ is waiting|Incident \d+ is open"

    def facts(reports):
        """Leave out what has changed on purpose: the advice, and that a company lists stuck managers."""
        found = copy.deepcopy(reports)
        for name, report in found.items():
            if name.startswith("inspect "):
                report["remarks"] = re.findall(named, " ".join(report["remarks"]))
                report["verdict"] = report["verdict"].removeprefix("PIN and Talent disagree. ")
                if users := report["users"]:
                    users["items"] = [each for each in users["items"] if each["status"]]
        return found

    upgrades.assert_same(facts(migrated.before), facts(migrated.after))


def test_the_releases_changes_are_in_the_journal_with_their_effects(deployment, migrated):
    [lines] = run(deployment, ["changes", "--since", "2020-01-01"])

    def first_effects(key):
        return [each["effects"] for each in lines if each["external_id"] == key][:2]

    created = ["created", "roles_granted"]
    assert first_effects(FIRST_LOSS) == first_effects(UNSENT) == [created, ["blocked"]]
    assert first_effects(ERASED) == [created, ["deleted", "roles_revoked"]]


def test_the_pending_events_and_the_replayed_letter_apply_under_their_ids(migrated, resumed, pin):
    assert (pin.user(PENDING)["status"], pin.user(REPLAYED)["status"]) == ("Blocked", "Invited")
    for name in (f"inspect {PENDING}", f"inspect {REPLAYED}"):
        states = {each["id"]: each["state"] for each in resumed.finished[name]["events"]}
        assert states == {each["id"]: "applied" for each in migrated.before[name]["events"]}


def test_the_unsent_rows_go_out_once_and_the_parked_and_the_sent_ones_do_not(migrated, resumed):
    parked, *unsent = migrated.unsent
    bodies = {each.body["EventId"]: each.body for each in resumed.finished["messages"]}
    assert len(bodies) == len(resumed.finished["messages"])
    assert parked["event_id"] not in bodies
    for row in unsent:
        body = bodies[row["event_id"]]
        assert (body["EventType"], body["Payload"]) == (row["event_type"], row["payload"])


def test_the_upgrade_opens_and_closes_no_incident(migrated, resumed):
    assert resumed.finished["incidents list"] == migrated.after["incidents list"]


def test_reading_again_from_offset_0_changes_and_publishes_nothing(resumed):
    upgrades.assert_same(resumed.finished, resumed.read_again)


def test_an_erased_user_stays_erased_when_the_topic_is_read_again(deployment, pin, resumed):
    user = pin.user(ERASED)
    assert (user["status"], user["first_name"], user["last_name"]) == ("Archived", None, None)
    for text in (ERASED_EMAIL, ERASED_PHONE):
        assert tables_that_mention(deployment.db, text) == []
    assert "identity.users" in tables_that_mention(deployment.db, "sample.manager@example.com")


def test_a_held_deletion_can_be_approved(deployment, pin, resumed):
    assert (pin.user(APPROVED)["status"], pin.roles(APPROVED)) == ("Blocked", [DEFAULT_ROLE])

    run(deployment, ["dlq", "replay", resumed.letters[APPROVED, "HELD"], "--reason", "has left"])

    wait_for(lambda: pin.user(APPROVED)["status"] == "Archived")
    assert (pin.roles(APPROVED), pin.state(APPROVED)["status"]) == ([], "Synced")


def test_a_held_deletion_can_be_rejected(deployment, pin, resumed):
    assert pin.user(REJECTED)["status"] == "Blocked"

    run(deployment, ["dlq", "discard", resumed.letters[REJECTED, "HELD"], "--reason", "a bug"])

    wait_for(lambda: pin.user(REJECTED)["status"] == "Active")
    assert (pin.roles(REJECTED), pin.state(REJECTED)["status"]) == ([DEFAULT_ROLE], "Synced")


def test_the_open_mass_change_holds_a_new_deletion_under_a_new_id(deployment, pin, resumed):
    deployment.send(b.user_deleted(2, LATER_LOSS))

    wait_for(lambda: pin.user(LATER_LOSS)["status"] != "Active")
    assert (pin.user(LATER_LOSS)["status"], pin.roles(LATER_LOSS)) == ("Blocked", [DEFAULT_ROLE])
    earlier = (resumed.finished[f"inspect {key}"]["events"] for key in AGGREGATES)
    last_id = max(each["id"] for events in earlier for each in events)
    assert letter_ids(deployment)[LATER_LOSS, "HELD"] > last_id


def test_accepting_the_contradiction_applies_its_kept_events(deployment, pin, resumed):
    [incident] = [
        each for each in resumed.finished["incidents list"] if each["kind"] == "CONTRADICTION"
    ]
    assert pin.user(CONTRADICTED)["status"] == "Active"

    run(deployment, ["incidents", "accept", incident["id"], "--reason", "Talent was restored"])

    wait_for(lambda: pin.user(CONTRADICTED)["replica_version"] == 3)
    assert (pin.user(CONTRADICTED)["status"], pin.user(CONTRADICTED)["email"]) == ("Blocked", None)
    assert pin.sessions(CONTRADICTED) == ["Revoked"]


def test_the_waiting_user_applies_when_the_company_comes(deployment, pin, resumed):
    deployment.send(b.tenant(id=LATE_COMPANY))

    wait_for(lambda: pin.roles(WAITING) == [("developer-manager", LATE_COMPANY)])


def test_a_block_that_came_before_any_snapshot_is_still_remembered(deployment, pin, resumed):
    deployment.send(manager(REMEMBERED, 4))

    assert wait_for(lambda: pin.user(REMEMBERED))["status"] == "Blocked"


def test_old_dead_letters_can_be_replayed_and_settled(deployment, pin, resumed):
    replay = ("dlq", "replay", resumed.letters[ENUM, "UNKNOWN_ENUM"])
    deployment.cli(*replay, enum_numbers=ENUM_NUMBERS).check_returncode()
    conflict = resumed.letters[b.USER, "PHONE_CONFLICT"]
    deployment.cli("conflicts", "take-number", conflict, "--reason", "checked").check_returncode()

    wait_for(lambda: pin.user(ENUM) and pin.user().get("phone_number") == b.PHONE)
    assert pin.tickets() == [(b.USER, b.INVESTOR, "Closed")]
