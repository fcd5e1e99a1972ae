"""Fills a PIN with data that nobody has tuned to: 10,000 users through the sync, and copies by SQL."""

import json
from collections.abc import Mapping
from pathlib import Path

from bench import workloads
from bench.systems import Product
from tests.support import builders, stored
from tests.support.database import Database
from tests.support.waiting import wait_for

USERS = 10_000
_ANOTHER = "CAST(left(md5(n::text), 8) || substr(original.{}::text, 9) AS uuid)".format
_EARLIER = "original.{} - n * interval '88 hours'".format  # 99 copies go back a year.
_UNLESS_PRUNED = "CASE WHEN n * 88 < 14 * 24 THEN {} END".format


def settle(system: Product) -> None:
    """Wait until the bridge, the workers and news have done all that they can."""
    ends = system.deployment.ends(*system.topics.incoming)
    wait_for(
        lambda: sum(stored.positions(system.db, consumer="bridge").values()) == sum(ends.values())
    )

    def is_busy() -> bool:
        now = system.get("/api/v1/status").json()
        return now["pending"] or now["outbox"] or any(role["behind"] for role in now["roles"])

    wait_for(lambda: not is_busy(), 300)


def add_users(system: Product) -> None:
    """Send the companies and the users. Half of the users then change, and one in twenty is blocked."""
    system.add_companies()
    system.send(workloads.backlog(USERS, USERS // 2))
    system.send(builders.user_blocked(3, workloads.key("user", n)) for n in range(0, USERS, 20))
    settle(system)
    system.db.run("UPDATE identity.talent_sync_states SET created_at = now() - interval '2 days'")


def add_troubles(system: Product, count: int) -> None:
    """Send `count` of each: dead letters, waiting events, conflicts and blocks of unknown users.

    A contradiction and a mass deletion follow, most of which is held.
    """
    db, first = system.db, 10**6 + count * 10
    investors = """
        INSERT INTO identity.users (id, type, status, phone_number, contacts_managed_by, registered_via,
            sync_source, concurrency_stamp, updated_at)
        SELECT gen_random_uuid(), 'Investor', 'Active', '+7495' || n, 'Self', 'Self', 'None',
            gen_random_uuid(), now() FROM generate_series(:first, :first + :count - 1) n
    """
    db.run(investors, first=first, count=count)
    for number in range(first, first + count):
        faults = {"Status": "?", "TenantId": builders.new_id(), "PhoneNumber": f"+7495{number}"}
        sound = {"TenantId": workloads.key("company", 0), "PhoneNumber": None}
        events = [
            builders.user(id=builders.new_id(), **sound | dict([it])) for it in faults.items()
        ]
        system.send([*events, builders.user_blocked(2, builders.new_id())])
    invited = "SELECT id::text FROM identity.users WHERE status = 'Invited' LIMIT :limit"
    blocked, *deleted = (row["id"] for row in db.rows(invited, limit=101 + count))
    system.send([builders.user_blocked(0, blocked)])
    system.send(builders.user_deleted(4, each) for each in deleted)
    settle(system)
    wait_for(lambda: len(system.get("/api/v1/incidents").json()["items"]) == 2, 120)
    with db.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        connection.exec_driver_sql("VACUUM ANALYZE")  # Or autovacuum would do it under the clock.


def multiply(db: Database, times: int) -> None:
    """Copy the companies and the untroubled users. Each copy's history lies further in the past.

    The copied users stay in the first 400 companies, which so become large.
    """
    user = {"id": _ANOTHER("id"), "external_talent_user_id": _ANOTHER("id")}
    user["phone_number"] = "'+7' || 900 + (16 + n) % 100 || right(phone_number, 7)"
    user["email"] = "n || '.' || email"
    company = {"id": _ANOTHER("id"), "external_talent_tenant_id": _ANOTHER("id")}
    company |= {"slug": "slug || '.' || n", "name": "name || ' ' || n"}
    state = {name: _ANOTHER(name) for name in ("id", "external_id", "local_id", "last_event_id")}
    state |= {name: _EARLIER(name) for name in ("last_event_at", "created_at", "updated_at")}
    owner = {"aggregate_id": _ANOTHER("aggregate_id")}
    event = f"replace(event::text, aggregate_id::text, {_ANOTHER('aggregate_id')}::text)::json"
    history = owner | {name: _UNLESS_PRUNED(name) for name in ("record", "correlation_id")}
    history |= {name: _EARLIER(name) for name in ("received_at", "finished_at")}
    history |= {"id": "n * 10000000 + id", "event": _UNLESS_PRUNED(event)}
    history |= dict.fromkeys(("key", "event_id"), _ANOTHER("key"))
    # By table: the column that names the user or the company, and the columns that differ in a copy.
    tables = {
        "identity.companies": ("id", company),
        "identity.users": ("id", user),
        "identity.role_assignments": ("user_id", {it: _ANOTHER(it) for it in ("id", "user_id")}),
        "news.author_replicas": ("id", {"id": _ANOTHER("id")}),
        "sync.aggregates": ("id", {"id": _ANOTHER("id")}),
        "sync.history": ("aggregate_id", history),
        "sync.journal": ("aggregate_id", owner | {"id": "n * 10000 + id", "at": _EARLIER("at")}),
        "identity.talent_sync_states": ("local_id", state),
    }
    untroubled = """
        SELECT local_id FROM identity.talent_sync_states JOIN sync.aggregates ON aggregates.id = local_id
        WHERE status = 'Synced' AND NOT awaiting AND state->'disputed' IS NULL
    """
    copies = f"generate_series(1, {times - 1}) n"
    for table, (key, changes) in tables.items():
        copy_rows(db, table, changes, f"{copies} WHERE {key} IN ({untroubled}) ORDER BY n")
    copy_rows(db, "sync.audit", {"id": "id - n * 10000", "at": _EARLIER("at")}, copies)


def copy_rows(db: Database, table: str, changes: Mapping[str, str], copies: str) -> None:
    """Insert each row, as `original`, once for each row of the SQL `copies`. No trigger fires."""
    stored_columns = """
        SELECT array_agg(attname::text) FROM pg_attribute
        WHERE attrelid = to_regclass(:table) AND attnum > 0 AND attgenerated = '' AND NOT attisdropped
    """
    columns = db.value(stored_columns, table=table)
    values = [changes.get(name, f"original.{name}") for name in columns]
    db.run(f"""
        SET LOCAL session_replication_role = replica;
        INSERT INTO {table} ({", ".join(columns)}) SELECT {", ".join(values)}
        FROM {table} original, {copies}
    """)


def write_export(db: Database, path: Path) -> None:
    """Write what Talent has of PIN's companies and users, under the names and spellings of its events."""
    companies = "SELECT id::text, name FROM identity.companies"
    users = """
        SELECT id::text, replica_version, company_id::text, name_last_name, phone_number, email, status
        FROM identity.users WHERE sync_source = 'TalentIdentity' AND status <> 'Archived'
    """
    with path.open("w") as file, db.engine.connect() as connection:
        for key, name in connection.exec_driver_sql(companies):
            print(json.dumps(builders.tenant(id=key, Name=name)["Payload"]), file=file)
        for key, version, company, name, phone, email, status in connection.exec_driver_sql(users):
            fields = {"TenantId": company, "PhoneNumber": phone, "Email": email}
            fields |= {"Status": "Blocked"} if status == "Blocked" else {}
            event = builders.user(version, key, FullName=builders.full_name(last=name), **fields)
            payload = workloads.renamed(workloads.national(event))["Payload"]
            print(json.dumps(payload, ensure_ascii=False), file=file)
