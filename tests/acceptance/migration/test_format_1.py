"""A database that release 0.1.0 filled migrates whole, under the same ids, and its work goes on."""

from devstack.process import stop_all
from tests.support import builders as b
from tests.support import upgrades
from tests.support.pin import Pin
from tests.support.released import FORMAT_1
from tests.support.upgrades import letter_ids, manager, run, wait_for_status
from tests.support.waiting import wait_for

LATE_COMPANY, MISSING_COMPANY, OWN_COMPANY = (b.new_id() for _ in range(3))
WAITING, ORPHAN, PENDING, REMEMBERED, DELETED, ENUM, REPLAYED, DISCARDED, TRAPPED = USERS = [
    b.new_id() for _ in range(9)
]
AGGREGATES = (b.COMPANY, OWN_COMPANY, b.USER, b.OTHER_USER, *USERS)
ENUM_NUMBERS = {"Status": {"1": "Active"}}


def fill(deployment, pin, webhook):
    """Leave every kind of unfinished work behind, through the release's own roles and commands."""
    db = deployment.db
    deployment.cli("migrate").check_returncode()
    pin.add_investor()
    pin.add_company(OWN_COMPANY)
    db.run(f"ALTER TABLE identity.users ADD CONSTRAINT trap CHECK (id <> '{TRAPPED}')")
    settings = {"retry_attempts": 0, "retry_max_seconds": 1, "dlq_webhook_url": webhook.url}
    bridge, *others = deployment.start("bridge", "worker", "beat", "news", **settings)
    deployment.send(b.tenant(), b.tenant(id=b.OTHER_COMPANY))
    wait_for(lambda: pin.company() and pin.company(b.OTHER_COMPANY))
    first = manager(b.OTHER_USER)
    deployment.send(
        first, first, manager(DELETED), b.user_deleted(2, DELETED), b.user_blocked(5, REMEMBERED)
    )
    deployment.send(
        b.user(),
        manager(ORPHAN, TenantId=MISSING_COMPANY),
        manager(TRAPPED),
        manager(ENUM, Status=1),
        manager(REPLAYED, Status=1),
        manager(DISCARDED, FullName=None),
        b.tenant(2, Type="Agency"),
        b.tenant(id=OWN_COMPANY),
        b.envelope("UserRenamedEvent", {"Id": ENUM}),
    )
    deployment.send_raw(deployment.topics.users_topic, "no id", b"\xff junk", {"origin": "test"})
    deployment.send_raw(deployment.topics.users_topic, b.OTHER_USER, None)
    wait_for(lambda: db.value("SELECT count(*) FROM news.author_replicas") == 2)
    wait_for_status(deployment, dead_letters=11, pending=0, outbox=0)
    letters = letter_ids(deployment)
    run(deployment, ["dlq", "discard", letters[DISCARDED, "INVALID_EVENT"], "--reason", "test"])
    pin.sign_in(b.OTHER_USER)
    stop_all(others)

    worker = deployment.start("worker --queues sync", retry_base_seconds=300)  # It runs no relay.
    deployment.send(manager(WAITING, TenantId=LATE_COMPANY), b.user_blocked(2, b.OTHER_USER))
    wait_for_status(deployment, waiting=1, outbox=2)
    stop_all(worker)
    replay = ("dlq", "replay", letters[REPLAYED, "UNKNOWN_ENUM"])
    deployment.cli(*replay, enum_numbers=ENUM_NUMBERS).check_returncode()
    deployment.send(manager(PENDING), b.user_blocked(2, PENDING))
    wait_for_status(deployment, pending=3)
    bridge.stop()


def everything(deployment):
    seen = upgrades.shared_tables(deployment) | upgrades.reports(deployment, AGGREGATES)
    return seen | {"counters": upgrades.counters(deployment)}


def without_what_was_reworded(seen):
    """Drop the parts of `inspect` that release 0.2.0 words differently. An event's `outcome` stays."""
    for key in AGGREGATES:
        inspection = seen[f"inspect {key}"]
        del inspection["barriers"], inspection["remarks"], inspection["company_name"]
        for event in inspection["events"]:
            if not event["finished_at"]:
                del event["action"], event["state"]
    return seen


def test_format_1_migrates_whole_and_its_work_goes_on(unmigrated, released, webhook):
    deployment, pin, db = unmigrated, Pin(unmigrated.db), unmigrated.db
    deployment.env |= released(FORMAT_1)
    webhook.answers = [503] * 10_000
    fill(deployment, pin, webhook)
    letters, [listed] = letter_ids(deployment), run(deployment, ["dlq", "list"])
    records, before = upgrades.original_records(deployment, listed), everything(deployment)
    assert len({code for _, code in letters}) == 9
    assert all(before.values()) and all(before["status"].values())
    del deployment.env["PYTHONPATH"]

    assert "talent-sync migrate" in deployment.cli("status").stderr
    deployment.cli("migrate").check_returncode()

    upgrades.assert_same(without_what_was_reworded(before), everything(deployment))
    upgrades.assert_same(records, upgrades.original_records(deployment, listed))

    deployment.redis.flushdb()  # So the sweeper must find the pending events.
    db.run("ALTER TABLE identity.users DROP CONSTRAINT trap")
    webhook.answers = []
    deployment.start("worker", "beat", "news", dlq_webhook_url=webhook.url)
    upgrades.read_again_from_the_start(deployment)
    wait_for(lambda: {each.get("id") for each in webhook.taken} >= set(letters.values()))
    overtaken = manager(REMEMBERED, 4, at="2026-11-01T00:00:00Z")  # It occurred before the block.
    deployment.send(b.tenant(id=LATE_COMPANY), b.tenant(id=MISSING_COMPANY), overtaken)
    deployment.send(manager(DELETED, 3, TenantId=b.OTHER_COMPANY))
    replay = ("dlq", "replay", letters[ENUM, "UNKNOWN_ENUM"], letters[TRAPPED, "INTERNAL"])
    deployment.cli(*replay, enum_numbers=ENUM_NUMBERS).check_returncode()
    conflict = letters[b.USER, "PHONE_CONFLICT"]
    deployment.cli("conflicts", "take-number", conflict, "--reason", "checked").check_returncode()

    expected = dict.fromkeys((WAITING, ORPHAN, DELETED, ENUM, REPLAYED, TRAPPED, b.USER), "Invited")
    expected |= dict.fromkeys((PENDING, REMEMBERED, b.OTHER_USER), "Blocked")
    wait_for(lambda: {key: pin.user(key).get("status") for key in expected} == expected)
    wait_for(lambda: pin.author(b.OTHER_USER).get("status") == "Blocked")
    wait_for_status(deployment, pending=0, waiting=0, outbox=0, incidents=0)
    assert (pin.roles(DELETED), pin.user(DISCARDED)) == ([], {})
    assert pin.tickets() == [(b.USER, b.INVESTOR, "Closed")]
    left = ("TYPE_CHANGED", "ID_CONFLICT", "UNKNOWN_EVENT", "INVALID_EVENT", "TOMBSTONE")
    assert letter_ids(deployment) == {key: id for key, id in letters.items() if key[1] in left}
    # Every record was read again, and only the new ones were stored, under ids that are new too.
    after = upgrades.reports(deployment, AGGREGATES)
    old_ids, ids = (
        {event["id"] for key in AGGREGATES for event in seen[f"inspect {key}"]["events"]}
        for seen in (before, after)
    )
    assert (old_ids - ids, len(ids - old_ids)) == (set(), 2)
    assert min(ids - old_ids) > max(old_ids)
