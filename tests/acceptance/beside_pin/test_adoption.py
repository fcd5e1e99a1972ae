"""`migrate` and `doctor` on a database in which PIN's tables came first."""

import secrets

import pytest
from sqlalchemy.exc import DBAPIError

from tests.support import builders as b
from tests.support import stored
from tests.support.pin import Pin
from tests.support.waiting import wait_for

TABLES = ("companies", "users", "role_assignments", "refresh_sessions")
PINS_OWN = """
CREATE SCHEMA identity;
CREATE TABLE identity.companies (
    id uuid PRIMARY KEY, type varchar(32) NOT NULL, name varchar(256) NOT NULL,
    slug varchar(128) NOT NULL UNIQUE, status varchar(16) NOT NULL, rating int NOT NULL DEFAULT 5
);
CREATE TABLE identity.users (
    id uuid PRIMARY KEY, type varchar(32) NOT NULL, status varchar(16) NOT NULL,
    first_name varchar(20) NOT NULL, last_name varchar(128) NOT NULL, phone_number varchar(20) NOT NULL,
    company_id uuid REFERENCES identity.companies, nickname text,
    created_at timestamptz NOT NULL DEFAULT now()
);
CREATE TABLE identity.role_assignments (
    id uuid PRIMARY KEY, user_id uuid NOT NULL REFERENCES identity.users, role varchar(64) NOT NULL,
    scope_type varchar(16) NOT NULL, scope_id uuid, granted_by uuid
);
CREATE TABLE identity.refresh_sessions (
    id uuid PRIMARY KEY, user_id uuid NOT NULL REFERENCES identity.users, status varchar(16) NOT NULL,
    token_hash text
);
"""


@pytest.fixture
def pin(unmigrated):
    pin = Pin(unmigrated.db)
    pin.db.run(PINS_OWN)
    pin.add_company(b.OTHER_COMPANY)
    pin.add_investor(b.OTHER_PHONE)
    pin.sign_in(b.INVESTOR)
    pin.grant("Investor", "Platform", id=b.INVESTOR)
    return pin


def findings(deployment, **settings):
    done = deployment.cli("doctor", **settings)
    assert done.returncode == 1, done.stderr
    return "\n".join(line for line in done.stdout.splitlines() if line.startswith("FAIL"))


def test_pins_tables_are_adopted_with_their_rows_and_the_sync_works_on_them(unmigrated, pin):
    before = {table: pin.db.one(f"SELECT * FROM identity.{table}") for table in TABLES}

    first, second = unmigrated.cli("migrate", "--add-columns"), unmigrated.cli("migrate")

    assert first.stdout.count("Adopted identity.") == 4, first.stderr
    assert second.stdout == "The database is up to date.\n"
    for table, row in before.items():
        assert row.items() <= pin.db.one(f"SELECT * FROM identity.{table}").items()
    assert unmigrated.cli("doctor").returncode == 0

    unmigrated.start("bridge", "worker", "beat")
    long_name, claimant = b.full_name(first="Я" * 21), b.new_id()
    unmigrated.send(b.tenant(), b.user(), b.user(id=b.OTHER_USER, PhoneNumber=b.THIRD_PHONE))
    wait_for(lambda: pin.roles() and pin.user(b.OTHER_USER))
    pin.sign_in()
    unmigrated.send(b.user(2, FullName=long_name, Status="Blocked"))
    unmigrated.send(b.user(2, id=b.OTHER_USER, PhoneNumber=None))
    wait_for(lambda: pin.letters() and pin.user(b.OTHER_USER)["phone_number"] is None)
    unmigrated.send(b.user(id=claimant, PhoneNumber=b.OTHER_PHONE))
    wait_for(lambda: pin.letter_codes() == ["INVALID_EVENT", "PHONE_CONFLICT"])
    letter = pin.letters()[0]
    assert "identity.users.first_name is longer than its 20 characters" in letter["error"]
    assert (pin.user()["status"], pin.sessions()) == ("Blocked", ["Revoked"])

    for column in ("first_name", "phone_number", "status"):
        pin.db.run(f"ALTER TABLE identity.users ALTER {column} TYPE varchar(128)")
    unmigrated.cli("dlq", "replay", letter["id"])
    wait_for(lambda: pin.user()["first_name"] == "Я" * 21)
    assert pin.set_user_status(b.INVESTOR, "Blocked") == "Blocked"
    assert pin.sessions(b.INVESTOR) == ["Revoked"]


def test_an_earlier_syncs_rows_keep_their_versions_and_their_blocks(unmigrated, pin, export):
    pin.db.run("ALTER TABLE identity.users ADD sync_source text, ADD replica_version bigint")
    gone = b.new_id()
    for id, status, version in (
        (b.USER, "Blocked", 5),
        (b.OTHER_USER, "Active", 5),
        (gone, "Archived", None),
    ):
        pin.add_investor(b.new_phone(), id)
        pin.update_user(id, status=status, sync_source="TalentIdentity", replica_version=version)
    migrated = unmigrated.cli("migrate", "--add-columns")
    assert "2 of Talent's rows are blocked or archived" in migrated.stdout
    with pytest.raises(DBAPIError, match="Talent restricts"):
        pin.update_user(status="Active")
    assert unmigrated.cli("erase", gone, "--reason", "asked").returncode == 0

    unmigrated.start("bridge", "worker", "beat")
    unmigrated.send(
        b.tenant(), b.user(4), b.user_blocked(4, b.OTHER_USER), b.user(3, gone, Status="Deleted")
    )
    wait_for(lambda: stored.count_finished(pin.db) == 4)
    assert (pin.user(b.OTHER_USER)["status"], pin.user(gone)["first_name"]) == ("Active", None)
    assert pin.set_user_status(b.USER, "Active") == "Blocked"

    assert unmigrated.cli("import", export(b.user(5)["Payload"]), "--wait").returncode == 0
    assert (pin.user()["status"], pin.user()["first_name"]) == ("Active", "Образец")


def test_what_cannot_be_adopted_is_named_and_nothing_changes(unmigrated, pin):
    pin.add_investor(b.OTHER_PHONE, b.OTHER_USER)
    pin.db.run("""
        ALTER TABLE identity.users ADD locale text NOT NULL DEFAULT 'ru', ADD email int;
        ALTER TABLE identity.users ALTER locale DROP DEFAULT;
        ALTER TABLE identity.companies DROP slug;
        CREATE TABLE identity.outbox (id int)
    """)
    columns = "SELECT count(*) FROM information_schema.columns"
    before = pin.db.value(columns)

    done = unmigrated.cli("migrate")

    assert (done.returncode, pin.db.value(columns)) == (1, before)
    for problem in (
        "identity.users.locale is required",
        "identity.users.email is integer",
        "identity.companies has no column slug",
        "identity.outbox exists",
        f"one phone number: {b.OTHER_USER}, {b.INVESTOR}",
    ):
        assert problem in done.stderr
    assert b.OTHER_PHONE not in done.stderr and "unavailable" not in done.stderr
    assert "identity.users.locale is required" in findings(unmigrated)


def test_doctor_names_columns_indexes_numbers_links_and_privileges(unmigrated, pin):
    pin.update_user(b.INVESTOR, phone_number="89167654321")
    assert unmigrated.cli("migrate", "--add-columns").returncode == 0
    user, url = pin.db.add_user()
    pin.db.run(f"""
        ALTER TABLE identity.companies ALTER rating DROP DEFAULT;
        ALTER TABLE identity.users ADD CONSTRAINT one_number UNIQUE (phone_number);
        CREATE UNIQUE INDEX one_role ON identity.role_assignments (user_id, role, scope_id);
        UPDATE identity.users SET external_talent_user_id = gen_random_uuid();
        GRANT USAGE ON SCHEMA identity, sync, ops, news TO {user};
        GRANT ALL ON ALL TABLES IN SCHEMA identity, sync, ops, news TO {user};
        REVOKE UPDATE ON identity.refresh_sessions FROM {user}
    """)

    found = findings(unmigrated, database_url=url)

    assert "identity.companies.rating is required" in found
    assert "identity.one_number is unique" in found and "identity.one_role is unique" in found
    assert f"such as {b.INVESTOR}, have an external_talent_user_id" in found
    assert "lacks UPDATE on identity.refresh_sessions ->" in found
    assert f"1 live user(s), such as {b.INVESTOR}, have a number that is not E.164" in found


def test_a_database_that_is_not_utf8_is_refused(unmigrated, postgres):
    name = f"cp{secrets.token_hex(4)}"
    with unmigrated.db.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as server:
        server.exec_driver_sql(
            f"CREATE DATABASE {name} ENCODING WIN1251 LOCALE 'C' TEMPLATE template0"
        )

    done = unmigrated.cli("migrate", database_url=postgres.url(name))

    assert (done.returncode, "encoding is WIN1251" in done.stderr) == (1, True)
    assert "encoding is WIN1251" in findings(unmigrated, database_url=postgres.url(name))
    postgres.drop_database(name)
