"""A database that release 0.1.0 filled opens whole, and its work goes on."""

import json

import pytest

from devstack.process import stop_all
from tests.support import builders as b
from tests.support.deployment import Deployment
from tests.support.pin import Pin
from tests.support.released import FORMAT_1, check_out
from tests.support.stored import ENTRIES
from tests.support.waiting import wait_for

LATE, NEVER, TRAPPED, OWN = (b.new_id() for _ in range(4))
WAITING, ORPHAN, PENDING, REMEMBERED, DELETED, ENUM, REPLAYED, DISCARDED = (
    b.new_id() for _ in range(8)
)
KEPT_TABLES = [
    *(
        f"identity.{name}"
        for name in ("companies", "users", "role_assignments", "refresh_sessions")
    ),
    *("identity.care_tickets", "identity.talent_sync_states", "identity.outbox"),
    *("sync.audit", "ops.counters", "ops.positions", "news.author_replicas", "news.seen_messages"),
]
ENTRY = "id, key, aggregate_id, source, position, event::text, record::text, code, error, dead_at"


def manager(key, version=1, **fields):
    return b.user(version, id=key, **{"PhoneNumber": None} | fields)


def cli_json(deployment, *command):
    done = deployment.cli(*command, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def fill(deployment, pin):
    """Through the released roles and commands, which it leaves stopped."""
    db, letter_of = (
        deployment.db,
        lambda key: wait_for(
            lambda: [each["id"] for each in pin.letters() if str(each["aggregate_id"]) == key]
        )[0],
    )
    assert deployment.cli("migrate").returncode == 0
    pin.add_investor()
    pin.add_company(OWN)
    db.run(f"ALTER TABLE identity.users ADD CONSTRAINT trap CHECK (id <> '{TRAPPED}')")
    refusing = f"{deployment.start('api')[0].url}/no-such-hook"
    roles = deployment.start(
        "bridge", "worker", "beat", "news", retry_attempts=0, dlq_webhook_url=refusing
    )
    deployment.send(b.tenant(), b.tenant(id=b.OTHER_COMPANY))
    wait_for(lambda: pin.company() and pin.company(b.OTHER_COMPANY))
    first = manager(b.OTHER_USER)
    deployment.send(
        first, first, manager(DELETED), b.user_deleted(2, DELETED), b.user_blocked(5, REMEMBERED)
    )
    deployment.send(
        b.user(), manager(ORPHAN, TenantId=NEVER), manager(TRAPPED), manager(ENUM, Status=1)
    )
    deployment.send(
        b.tenant(2, Type="Agency"), b.tenant(id=OWN), b.envelope("UserRenamedEvent", {"Id": ENUM})
    )
    deployment.send(manager(REPLAYED, Status=1), manager(DISCARDED, FullName=None))
    deployment.send_raw(deployment.topics.users_topic, "no id", b"\xff junk", {"origin": "test"})
    deployment.send_raw(deployment.topics.users_topic, b.OTHER_USER, None)
    wait_for(
        lambda: (
            len(pin.letters()) == 11 and db.value("SELECT count(*) FROM news.author_replicas") == 2
        )
    )
    assert (
        deployment.cli("dlq", "discard", letter_of(DISCARDED), "--reason", "test").returncode == 0
    )
    pin.sign_in(b.OTHER_USER)
    stop_all(roles[1:])

    worker = deployment.start("worker --queues sync", retry_base_seconds=300)  # So nothing is sent.
    deployment.send(manager(WAITING, TenantId=LATE), b.user_blocked(2, b.OTHER_USER))
    wait_for(lambda: pin.user(b.OTHER_USER)["status"] == "Blocked")
    wait_for(lambda: cli_json(deployment, "status")["waiting"])
    stop_all(worker)
    deployment.cli("dlq", "replay", letter_of(REPLAYED), enum_numbers={"Status": {"1": "Active"}})
    deployment.send(manager(PENDING), b.user_blocked(2, PENDING))
    wait_for(lambda: cli_json(deployment, "status")["pending"] == 3)
    stop_all(deployment.processes)


def stored(deployment, entries, notifications, block_version):
    db, status = deployment.db, cli_json(deployment, "status")
    return {
        **{
            table: db.rows(f"SELECT to_jsonb(t) AS row FROM {table} t ORDER BY t::text")
            for table in KEPT_TABLES
        },
        "entries": db.rows(f"SELECT {ENTRY} FROM {entries} ORDER BY id"),
        "notifications": db.rows(f"SELECT id, body, attempts FROM {notifications} ORDER BY id"),
        "versions": db.rows(
            f"SELECT id, snapshot, {block_version} AS block, blocked, deletion, version "
            "FROM sync.aggregates WHERE version >= 0 ORDER BY id"
        ),
        "letters": cli_json(deployment, "dlq", "list"),
        "awaiting": cli_json(deployment, "awaiting"),
        "history": [
            each["outcome"] for each in cli_json(deployment, "inspect", b.OTHER_USER)["events"]
        ],
        "status": [
            status[name] for name in ("pending", "waiting", "dead_letters", "conflicts", "outbox")
        ],
    }


def as_before(after, before):
    """A table may have gained columns."""
    for table in KEPT_TABLES:
        known = before[table][0]["row"].keys()
        after[table] = [
            {"row": {name: each["row"][name] for name in known}} for each in after[table]
        ]
    return after


@pytest.fixture
def deployment(tmp_path_factory, postgres, redis_server, kafka):
    folder = tmp_path_factory.mktemp("roles")
    with Deployment(folder, postgres, redis_server, kafka, migrated=False) as deployment:
        yield deployment


def test_format_1_opens_whole_under_the_same_ids_and_its_work_goes_on(deployment, tmp_path):
    pin, db = Pin(deployment.db), deployment.db
    deployment.env |= check_out(FORMAT_1, tmp_path)
    fill(deployment, pin)
    before = stored(deployment, "sync.inbox", "sync.notices", "word")
    assert len({each["code"] for each in before["letters"]}) == 9
    assert all(before.values()) and all(before["status"])
    del deployment.env["PYTHONPATH"]

    assert "talent-sync migrate" in deployment.cli("bridge").stderr
    assert deployment.cli("migrate").returncode == 0
    assert (
        as_before(stored(deployment, ENTRIES, "sync.notifications", "block_version"), before)
        == before
    )

    deployment.redis.flushdb()
    db.run(
        "ALTER TABLE identity.users DROP CONSTRAINT trap; UPDATE ops.positions SET next_offset = 0"
    )
    deployment.start("bridge", "worker", "beat", "news", enum_numbers={"Status": {"1": "Active"}})
    deployment.send(b.tenant(id=LATE), b.tenant(id=NEVER), manager(REMEMBERED, 4))
    deployment.send(manager(DELETED, 3, TenantId=b.OTHER_COMPANY))
    ids = {each["code"].removeprefix("IDENTITY_SYNC_"): each["id"] for each in before["letters"]}
    deployment.cli("dlq", "replay", ids["UNKNOWN_ENUM"], ids["INTERNAL"])
    deployment.cli("conflicts", "take-number", ids["PHONE_CONFLICT"], "--reason", "checked")

    expected = dict.fromkeys((WAITING, ORPHAN, DELETED, ENUM, REPLAYED, TRAPPED, b.USER), "Invited")
    expected |= dict.fromkeys((PENDING, REMEMBERED, b.OTHER_USER), "Blocked")
    wait_for(lambda: {key: pin.user(key).get("status") for key in expected} == expected)
    author = "SELECT status FROM news.author_replicas WHERE id = :id"
    wait_for(lambda: db.value(author, id=b.OTHER_USER) == "Blocked" and pin.quiet())
    assert (pin.roles(DELETED), pin.user(DISCARDED)) == ([], {})
    assert pin.tickets() == [(b.USER, b.INVESTOR, "Closed")]
    # Everything was read again, and only the four new events were stored, under new ids.
    last = before["entries"][-1]["id"]
    assert db.value(f"SELECT count(*) FROM {ENTRIES} WHERE id > :last", last=last) == 4
    left = ("TYPE_CHANGED", "ID_CONFLICT", "UNKNOWN_EVENT", "INVALID_EVENT", "TOMBSTONE")
    assert [each["id"] for each in pin.letters()] == sorted(ids[code] for code in left)
    assert (
        "junk" in deployment.cli("dlq", "reveal", ids["INVALID_EVENT"], "--reason", "test").stdout
    )


@pytest.mark.parametrize("command", ["migrate", "bridge", "worker", "api"])
def test_a_newer_schema_is_named_in_a_plain_line(deployment, command):
    deployment.cli("migrate")
    deployment.db.run("UPDATE ops.alembic_version SET version_num = '0099'")

    done = deployment.cli(command)

    [line] = done.stderr.splitlines()
    assert (done.returncode, "revision 0099" in line, "upgrade talent-sync" in line) == (
        1,
        True,
        True,
    )
