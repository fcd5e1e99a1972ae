"""What `migrate` makes of tables that PIN had first."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from uuid import UUID

import pytest
from sqlalchemy import text
from sqlalchemy.exc import DBAPIError

from admin.actions import doctor, migrating
from db.engine import transaction
from db.tables import identity
from tasks.sync.apply import Batch, apply
from tests.support import builders as b
from tests.support import older_sync as old
from tests.support.database import Database
from tests.support.waiting import wait_for


def findings():
    return "\n".join(check.says for check in doctor._postgres() if check.mend)


def test_no_empty_twin_is_added_and_what_cannot_be_mapped_is_named(pins, setting, refusal):
    setting("COLUMNS", {})
    said = refusal()
    lacking = "identity.users lacks first_name, last_name, middle_name, and has name_first_name,"
    assert lacking in said
    assert "identity.role_assignments has no column role. If it is one of role_id," in said
    assert "identity.companies.workspace_settings is required" in said
    assert "identity.users.name_first_name is required" in refusal("--add-columns")


@pytest.mark.parametrize(
    ("name", "value", "code", "says"),
    [
        ("COLUMNS", {"users": {"email": "mail"}}, 1, "identity.users.mail, and there is no such"),
        (
            "COLUMNS",
            {"users": {"name_first_name": "first_name"}},
            2,
            "users has no name_first_name",
        ),
        ("COLUMNS", {"users": {"first_name": "email"}}, 2, "users.email would have two uses"),
        ("COLUMNS", {"users": {"email": 'a"; --'}}, 2, "TALENT_SYNC_COLUMNS is wrong"),
        ("STAMPS", {"users": {"version": "next"}}, 2, "users.version would have two uses"),
        ("STAMPS", {"users": {"updated_at": "uuid"}}, 1, "`uuid`, but it is timestamptz"),
        ("STAMPS", {"people": {}}, 2, "TALENT_SYNC_STAMPS is wrong"),
    ],
)
def test_a_wrong_description_is_named(bridged, setting, cli, name, value, code, says):
    setting(name, value)
    ran = cli("migrate")
    assert (ran.code, says in ran.err) == (code, True), ran.err


def test_a_dry_run_only_reads_and_says_what_migrate_then_does(bridged, migrate):
    with bridged.engine.begin() as other:
        other.execute(text("LOCK identity.users, identity.companies IN EXCLUSIVE MODE"))
        planned = migrate("--dry-run")
    assert bridged.value("SELECT to_regnamespace('sync')") is None

    done = migrate()

    steps = [line for line in planned.splitlines() if line.startswith("  ")]
    assert "  add the column talent_status" in steps
    assert steps == [line for line in done.splitlines() if line.startswith("  ")]
    assert done.count("Adopted ") == 7
    assert migrate() == "The database is up to date.\n"


def test_a_new_database_needs_nothing_more_the_second_time(migrate):
    assert migrate() == migrate() == "The database is up to date.\n"
    assert findings() == ""


def test_every_column_may_have_another_name_and_every_write_is_stamped(
    database, setting, migrate, cli, sync
):
    columns, stamps = {}, {}
    database.run("CREATE SCHEMA identity")
    for name in ("companies", "users", "role_assignments", "refresh_sessions"):
        table = identity.metadata.tables[f"identity.{name}"]
        own = [
            it
            for it in table.columns
            if not it.name.startswith(("sync_g", "sync_r", "talent_", "blocked_"))
        ]
        columns[name] = {it.name: f"Pin{it.name.title().replace('_', '')}" for it in own}
        stamps[name] = {"Writes": "next", "At": "now", "Stamp": "uuid"}
        types = ", ".join(
            f'"{columns[name][it.name]}" {it.type.compile(database.engine.dialect)}' for it in own
        )
        stamped = '"Writes" int NOT NULL, "At" timestamptz NOT NULL, "Stamp" text NOT NULL'
        database.run(f"CREATE TABLE identity.{name} ({types}, {stamped})")
    setting("COLUMNS", columns)
    setting("STAMPS", stamps)
    migrate()
    for name in ("COLUMNS", "STAMPS"):
        setting(name, "")  # From here on, the names come from what `migrate` recorded.
    assert migrate() == "The database is up to date.\n"

    def row(table="users", where="true"):
        return database.one(f"SELECT * FROM identity.{table} WHERE {where}")

    sync.one_by_one(b.tenant(), b.tenant(id=b.OTHER_COMPANY, Name="Другая"), b.user())
    created = row()
    assert created["PinFirstName"] == "Образец"
    assert created["Writes"] == 1
    assert row("role_assignments")["Writes"] == 1
    database.run(
        'INSERT INTO identity.refresh_sessions ("PinUserId", "PinStatus", "Writes", "At", "Stamp") '
        "VALUES (:id, 'Active', 1, now(), '')",
        id=b.USER,
    )
    assert database.value("SELECT identity.may_sign_in(:id)", id=b.USER)

    sync.one_by_one(b.user(2, TenantId=b.OTHER_COMPANY, Status="Blocked"), b.tenant_blocked(2))
    assert (row()["PinStatus"], row()["Writes"]) == ("Blocked", 2)
    assert row()["Stamp"] != created["Stamp"] and row()["At"] > created["At"]
    assert row("refresh_sessions")["PinStatus"] == "Revoked"
    assert row("refresh_sessions")["Writes"] == 2
    assert row("role_assignments", '"PinRevokedAt" IS NOT NULL')["Writes"] == 2
    with pytest.raises(DBAPIError, match="Talent restricts"):
        database.run("""UPDATE identity.users SET "PinStatus" = 'Active'""")
    with pytest.raises(DBAPIError, match=r"not E\.164"):
        database.run("""UPDATE identity.users SET "PinPhoneNumber" = '8916'""")
    database.run(
        """UPDATE identity.users SET "PinStatus" = 'Blocked', "Writes" = 3, "Stamp" = 'mine'"""
    )
    assert (row()["PinLocalStatus"], row()["Stamp"]) == ("Blocked", "mine")

    call = "SELECT identity.set_company_status(:id, 'Suspended', 'Debt')"
    assert database.value(call, id=b.OTHER_COMPANY) == "Suspended"
    call = "SELECT identity.set_user_status(:id, 'Archived')"
    assert database.value(call, id=b.USER) == "Archived"
    assert row("role_assignments", '"PinRevokedAt" IS NULL') is None
    snapshots = "SELECT payload FROM identity.outbox WHERE event_type LIKE 'UserUp%' ORDER BY id"
    assert database.rows(snapshots)[-1]["payload"]["Name"]["FirstName"] == "Образец"

    for query, id in ((b.PHONE, b.USER), ("другая", b.OTHER_COMPANY)):
        assert id in cli("inspect", query, "--json").out
    since = ("--since", "2020-01-01", "--reason", "a test")
    for command in (
        ("republish", "--all"),
        ("roles", "restore", *since),
        ("erase", b.USER, *since[2:]),
    ):
        assert (ran := cli(*command)).code == 0, ran.err
    assert (row()["PinFirstName"], row()["PinPhoneNumber"]) == (None, None)
    assert findings() == ""


def test_an_index_is_judged_by_its_definition_and_not_by_its_name(bridged, migrate):
    bridged.run("CREATE INDEX any_name ON identity.users (company_id, status)")
    done = migrate()
    assert "ux_users_phone_number_2" in done
    assert "ix_users_company_id" not in done and "ux_companies_slug" not in done
    assert "identity.ux_users_phone_number is unique over Archived" in findings()

    bridged.run("DROP INDEX identity.ux_users_phone_number")
    assert findings() == ""
    with pytest.raises(DBAPIError, match="duplicate key"):
        old.add_user(bridged, b.new_id(), phone=old.phone_of(old.SAME), company=None)

    bridged.run("DROP INDEX identity.ux_users_phone_number_2")
    bridged.run("CREATE INDEX ux_users_phone_number ON identity.users (phone_number)")
    assert "create the unique index" in findings()
    migrate()
    assert findings() == ""


@pytest.mark.parametrize(
    ("change", "says"),
    [
        ("ALTER status TYPE text USING lower(status)", "status holds 'active', 'blocked'"),
        ("ALTER status TYPE int USING (status = 'Blocked')::int + 1", "status is integer"),
        ("ALTER status TYPE text USING (status = 'Blocked')::int + 1", "status holds '1', '2'"),
        ("ALTER status TYPE state USING status::state", "status is the enum state"),
    ],
)
def test_a_status_in_other_words_is_refused_until_the_manuals_sql_has_run(
    bridged, refusal, migrate, cli, export, change, says
):
    bridged.run(
        f"CREATE TYPE state AS ENUM ('Active', 'Blocked'); ALTER TABLE identity.users {change}"
    )
    assert f"identity.users.{says}" in refusal()
    assert says in cli("verify", export(b.user())).err

    bridged.run(old.page_sql("initcap"))

    assert "1 of Talent's rows are blocked" in migrate()


def test_other_spellings_and_a_narrow_counter_are_refused_too(bridged, refusal):
    bridged.run("""
        UPDATE identity.refresh_sessions SET status = 'active';
        UPDATE identity.companies SET sync_source = 'talent_identity';
        ALTER TABLE identity.users ALTER version TYPE int, ADD CHECK (status IN ('Active', 'Blocked'))
    """)
    said = refusal()
    assert "identity.refresh_sessions.status holds 'active'" in said
    assert "identity.companies.sync_source holds 'talent_identity'" in said
    assert "identity.users.version is integer, and must be bigint" in said
    assert "a CHECK on identity.users.status does not allow Invited, Archived" in said


def test_a_counter_under_another_name_goes_on_counting(
    bridged, setting, refusal, migrate, sync, pin
):
    bridged.run("ALTER TABLE identity.users RENAME version TO aggregate_version")
    assert "identity.users lacks version, and has aggregate_version" in refusal()
    columns = json.loads(old.SETTINGS["COLUMNS"])
    columns["users"]["version"] = "aggregate_version"
    setting("COLUMNS", columns)
    migrate()

    sync.together(b.user_blocked(6, old.SAME))

    assert [row["payload"]["Version"] for row in pin.outbox(old.SAME)] == [13, 14]


def test_an_added_counter_starts_above_the_older_one_and_a_rollback_carries_it_back(
    bridged, migrate, sync, pin
):
    bridged.run("""
        ALTER TABLE identity.users RENAME version TO aggregate_version;
        ALTER TABLE identity.users ALTER aggregate_version TYPE int, ALTER aggregate_version SET DEFAULT 0
    """)
    migrate("--add-columns")
    old.add_user(bridged, old.NEW)  # The older sync still runs.
    migrate()

    sync.together(b.user_blocked(6, old.SAME), b.user_blocked(6, old.NEW))
    bridged.run(old.page_sql("aggregate_version"))

    for id in (old.SAME, old.NEW):
        first, last = (row["payload"]["Version"] for row in pin.outbox(id))
        assert 2**31 < first < last == pin.user(id)["aggregate_version"]


def test_a_publication_matters_only_if_it_has_a_column_that_changes(bridged, refusal, migrate):
    if int(bridged.value("SHOW server_version_num")) < 15_00_00:
        pytest.skip("column lists came with PostgreSQL 15")
    bridged.run("CREATE PUBLICATION reports FOR TABLE identity.users (id, status, phone_number)")
    assert re.findall("ALTER TABLE .*", refusal()) == [
        'ALTER TABLE identity.users ALTER "phone_number" DROP NOT NULL;'
    ]
    bridged.run("ALTER PUBLICATION reports SET TABLE identity.users (id, status)")
    migrate()


def test_republish_covers_pins_own_rows_only_with_all(bridged, migrate, cli, pin):
    migrate()
    assert (cli("republish").code, pin.outbox(b.INVESTOR)) == (0, [])
    assert cli("republish", b.INVESTOR, "--all").code == 2
    assert cli("republish", "--all").code == 0
    snapshot, access = (row["payload"] for row in pin.outbox(b.INVESTOR))
    assert (snapshot["Name"]["FirstName"], access["Roles"]) == ("Образец", [])


def test_pins_plain_writes_need_no_execute(bridged, migrate, sync):
    migrate()
    sync.together(b.user_blocked(6, old.SAME))
    name, url = bridged.add_user()
    bridged.run(f"""
        REVOKE EXECUTE ON ALL FUNCTIONS IN SCHEMA identity FROM PUBLIC;
        GRANT USAGE ON SCHEMA identity, news TO {name};
        GRANT ALL ON ALL TABLES IN SCHEMA identity, news TO {name}
    """)
    host = Database(url)

    old.add_user(host, b.new_id(), phone=b.PHONE, company=None)
    host.run("UPDATE identity.users SET status = 'Blocked' WHERE id = :id", id=old.SAME)
    with pytest.raises(DBAPIError, match="Talent restricts"):
        host.run("UPDATE identity.users SET status = 'Active' WHERE id = :id", id=old.SAME)

    local_status = "SELECT local_status FROM identity.users WHERE id = :id"
    assert host.value(local_status, id=old.SAME) == "Blocked"
    host.close()


def test_a_number_is_checked_whatever_the_writer_calls_itself(database, migrate, pin):
    migrate()
    pin.add_investor()
    with pytest.raises(DBAPIError, match=r"not E\.164"):
        database.run("""
            SET LOCAL application_name = 'talent-sync'; UPDATE identity.users SET phone_number = '8916'
        """)


def test_sign_ins_do_not_queue_behind_a_migrate_that_waits_for_a_report(bridged):
    told, tries = [], set()

    def has_signed_in_during_two_tries():
        tries.add(bridged.value("SELECT virtualtransaction FROM pg_locks WHERE NOT granted"))
        bridged.run("""
            SET LOCAL lock_timeout = '2s';
            SELECT FROM identity.users JOIN identity.companies ON companies.id = company_id;
            UPDATE identity.refresh_sessions SET expires_at = expires_at
        """)
        return len(tries - {None}) == 2

    with ThreadPoolExecutor(1) as thread, bridged.engine.begin() as report:
        report.execute(text("SELECT count(*) FROM identity.users"))
        migration = thread.submit(migrating.migrate, migrating.Options(), told.append)
        wait_for(has_signed_in_during_two_tries)
        assert told and not migration.done()
    assert migration.result()


@pytest.mark.parametrize("rows", ["status <> 'archived'", "phone_number IS NOT NULL"])
def test_a_partial_index_that_still_covers_archived_users_is_named(bridged, migrate, rows):
    bridged.run(f"""
        DROP INDEX identity.ux_users_phone_number;
        CREATE UNIQUE INDEX one_number ON identity.users (phone_number) WHERE {rows}
    """)
    assert "create the unique index ux_users_phone_number" in migrate()
    assert findings() == "identity.one_number is unique over Archived users or revoked roles too"


def test_a_column_may_be_widened_under_a_workers_prepared_statements(bridged, migrate, sync, pin):
    def add_a_company_and_a_user():
        company, user = b.new_id(), b.new_id()
        sync.store(b.tenant(id=company), b.manager(user, TenantId=company))
        for kind, key in (("Tenant", company), ("User", user)):
            with transaction(reuse_plans=True) as connection:  # No failure is retried here.
                apply(connection, Batch(kind, [UUID(key)], 1))
        return pin.user(user)["status"]

    migrate()
    assert [add_a_company_and_a_user() for _ in range(3)] == ["Invited"] * 3
    bridged.run("""
        ALTER TABLE identity.companies ALTER slug TYPE varchar(999), ALTER name TYPE varchar(999);
        ALTER TABLE identity.users ALTER phone_number TYPE varchar(999), ALTER email TYPE varchar(999)
    """)

    assert add_a_company_and_a_user() == "Invited"
