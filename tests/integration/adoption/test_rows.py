"""What becomes of the rows that an older sync wrote, and the preview of that."""

import itertools
import json

import pytest
from sqlalchemy import text
from sqlalchemy.exc import DBAPIError

from db.engine import transaction
from db.setup import takeover
from tests.support import builders as b
from tests.support import older_sync as old
from tests.support import stored
from tests.support.released import FORMAT_2, run_migrate

USABLE = ("Invited", "Active")


@pytest.fixture
def verify(cli, export):
    def run(events, *options):
        ran = cli("verify", export(*(each["Payload"] for each in events)), "--json", *options)
        assert ran.out, ran.err
        return {each["external_id"]: each for each in json.loads(ran.out)["items"]}

    return run


def start_the_bridge():
    """Take over from the older sync, as the bridge does before it reads."""
    with transaction() as connection:
        takeover.before_first_read(connection)


def standing(db):
    """Return each user's and company's status, company, phone and the ids of its live roles."""
    query = """
        SELECT id::text, status, company_id, phone_number, ARRAY(
            SELECT id::text FROM identity.role_assignments WHERE user_id = users.id AND revoked_at IS NULL
        ) AS roles FROM identity.users
        UNION ALL
        SELECT id::text, replace(status, 'Suspended', 'Blocked'), NULL, NULL, '{}' FROM identity.companies
    """
    return {row["id"]: row for row in db.rows(query)}


def observed(was, now, codes):
    """Return the effects that a row before and after, and its dead letters' codes, show."""
    found = {{"PHONE_CONFLICT": "conflict", "HELD": "held"}.get(code, "refused") for code in codes}
    if not now:
        return found
    if not was:
        found.add("created")
        was = now | {"status": "Active", "roles": []}
    changes = {
        "roles_granted": set(now["roles"]) - set(was["roles"]),
        "roles_revoked": set(was["roles"]) - set(now["roles"]),
        "deleted": now["status"] == "Archived" != was["status"],
        "blocked": now["status"] == "Blocked" and was["status"] in USABLE,
        "unblocked": was["status"] == "Blocked" and now["status"] in USABLE,
        "moved": now["company_id"] != was["company_id"],
        "phone_lost": was["phone_number"] and not now["phone_number"],
        "phone_changed": now["phone_number"] not in (None, was["phone_number"]),
    }
    return found | {name for name, happened in changes.items() if happened}


@pytest.mark.parametrize("limit", [100, 9])
def test_a_reader_previews_before_migrate_exactly_what_the_import_then_does(
    pins, verify, migrate, cli, export, sync, setting, monkeypatch, limit
):
    monkeypatch.setattr("admin.actions.export_store.BATCH_SIZE", 3)  # The cases span several pages.
    setting("MASS_CHANGE_LIMIT", limit)
    setting("RETRY_ATTEMPTS", 0)
    left, right, claimant, stray, flawed, first, second, hire = (
        f"a0000000-0000-4000-8000-{number:012}" for number in range(11, 19)
    )
    for id in (left, right, claimant, stray, flawed):
        old.add_user(pins, id)
    founded = b.new_id()
    events = [
        old.user(hire, 1, TenantId=founded, Status="Blocked"),
        old.user(left, PhoneNumber=old.phone_of(right)),
        old.user(first, 1, PhoneNumber=b.THIRD_PHONE),
        old.user(claimant, PhoneNumber=b.OTHER_PHONE),
        old.user(stray, TenantId=b.new_id()),
        old.user(flawed, 5, Email=5, Status="Blocked"),
        old.user(b.INVESTOR, 1, PhoneNumber=None),
        old.user(right, PhoneNumber=old.phone_of(left)),
        *old.talent_now(),
        old.user(second, 1, PhoneNumber=b.THIRD_PHONE),
        b.tenant(1, founded, Name="Новая"),
    ]
    name, readers_url = pins.add_user()
    pins.run(f"""
        ALTER USER {name} SET default_transaction_read_only = on;
        GRANT USAGE ON SCHEMA identity TO {name};
        GRANT SELECT ON identity.companies, identity.users, identity.role_assignments TO {name}
    """)
    setting("DATABASE_URL", readers_url)
    with pins.engine.begin() as other:
        other.execute(text("SELECT FROM identity.users FOR UPDATE"))
        preview = verify(events)
    setting("DATABASE_URL", pins.url)
    pins.run(old.page_sql("bridge_role") + "; RESET lock_timeout")
    migrate()
    pins.run("DROP INDEX identity.ux_users_phone_number")
    assert verify(events) == preview
    before = standing(pins)

    cli("import", export(*(each["Payload"] for each in events)))
    sync.work()

    after, letters = standing(pins), cli("dlq", "list", "--json").json
    happened = {}
    for id in (each["Payload"]["Id"] for each in events):
        codes = [
            it["code"].removeprefix("IDENTITY_SYNC_") for it in letters if it["external_id"] == id
        ]
        happened[id] = observed(before.get(id), after.get(id), codes)
    foreseen = {id: set(preview[id]["effects"]) if id in preview else set() for id in happened}
    assert foreseen == happened
    seen = set().union(*happened.values())
    assert {"conflict", "refused", "phone_changed", "phone_lost", "deleted"} <= seen
    assert ("held" in seen) == (limit < 100)
    assert [id for id, each in preview.items() if each["adopted_block"]] == [old.WAS_BLOCKED]


def test_the_repairs_warning_counts_those_who_lose_a_number_to_a_conflict(
    bridged, migrate, cli, export
):
    migrate()
    events = [*old.talent_now(), old.user(old.SAME, PhoneNumber=b.OTHER_PHONE)]
    ran = cli("verify", export(*events), "--repair")
    assert "People who would lose access by this repair: 5." in ran.out


@pytest.mark.parametrize(
    ("by", "blocked", "archived"),
    [
        ("both", "Blocked", "Archived"),
        ("pin", "Blocked", "Archived"),
        ("talent", "Invited", "Active"),
    ],
)
def test_talent_lifts_an_adopted_block_only_if_it_is_talents_alone(
    bridged, migrate, sync, pin, verify, by, blocked, archived
):
    bridged.run("UPDATE identity.users SET status = 'Archived' WHERE id = :id", id=old.DELETED)
    events = [b.tenant(6, b.OTHER_COMPANY), old.user(old.WAS_BLOCKED), old.user(old.DELETED)]
    users = "SELECT * FROM identity.users ORDER BY id"
    preview = verify(events, "--blocks-by", by)
    before = bridged.rows(users)
    migrate("--blocks-by", by)
    for was, now in zip(before, bridged.rows(users), strict=True):
        assert was.items() <= now.items()

    sync.together(*events)

    company = pin.company(b.OTHER_COMPANY)
    assert (company["status"], company["suspension_reason"]) == ("Active", None)
    assert pin.user(old.WAS_BLOCKED)["status"] == blocked
    assert pin.user(old.DELETED)["status"] == archived
    effects = [preview[id]["effects"] for id in (old.WAS_BLOCKED, old.DELETED)]
    assert effects == ([["unblocked"], ["restored"]] if by == "talent" else [[], []])
    listed = {id for id, each in verify(events).items() if each["adopted_block"]}
    assert listed == ({old.WAS_BLOCKED, old.DELETED} if by == "both" else set())
    assert pin.incidents() == []


@pytest.mark.parametrize(
    "decision",
    [
        "SELECT identity.set_user_status(:id, 'Blocked')",
        "UPDATE identity.users SET status = 'Blocked', updated_at = now() WHERE id = :id",
        "UPDATE identity.users SET status = 'Active', password_hash = 'new' WHERE id = :id",
    ],
)
def test_an_adopted_block_is_listed_until_pin_decides(bridged, migrate, sync, verify, decision):
    migrate()
    events = [old.user(old.WAS_BLOCKED)]
    sync.together(*events)
    bridged.run("UPDATE identity.users SET updated_at = now()")
    assert verify(events)[old.WAS_BLOCKED]["drift"] == "adopted"

    bridged.run(decision, id=old.WAS_BLOCKED)

    assert old.WAS_BLOCKED not in verify(events)


def test_what_the_older_sync_writes_after_migrate_is_taken_over_too(bridged, migrate, sync, pin):
    migrate("--blocks-by", "talent")
    write = "UPDATE identity.users SET status = :status, replica_version = 6 WHERE id = :id"
    bridged.run(write, status="Active", id=old.WAS_BLOCKED)
    bridged.run(write, status="Blocked", id=old.SAME)
    old.add_user(bridged, old.NEW, "Blocked")
    bridged.run("SELECT identity.set_user_status(:id, 'Blocked')", id=old.MOVED)
    bridged.run(write, status="Blocked", id=old.MOVED)

    start_the_bridge()
    sync.together(b.user_unblocked(7, old.MOVED))
    sync.together(b.user_unblocked(6, old.WAS_BLOCKED), b.user_blocked(6, old.SAME))
    sync.together(
        old.user(old.WAS_BLOCKED, 7), b.user_unblocked(7, old.NEW), b.user_unblocked(7, old.SAME)
    )

    statuses = [pin.user(id)["status"] for id in (old.WAS_BLOCKED, old.NEW, old.SAME, old.MOVED)]
    assert statuses == ["Active", "Invited", "Active", "Blocked"]
    assert pin.user(old.MOVED)["blocked_at_adoption"]
    assert pin.incidents() == []
    assert migrate() == "The database is up to date.\n"


def test_pins_stale_write_fails_and_its_roles_follow_the_sync(bridged, migrate, sync, pin):
    migrate()
    stamp = pin.user(old.MOVED)["concurrency_stamp"]

    sync.together(old.user(old.MOVED, TenantId=b.OTHER_COMPANY, PhoneNumber=b.PHONE))

    stale = "UPDATE identity.users SET phone_number = :phone WHERE concurrency_stamp = :stamp"
    assert bridged.run(stale, phone=old.phone_of(old.MOVED), stamp=str(stamp)) == 0
    roles = """
        SELECT code, scope_id::text, status
        FROM identity.role_assignments JOIN identity.roles ON roles.id = role_id
        WHERE user_id = :id ORDER BY 2
    """
    assert [tuple(row.values()) for row in bridged.rows(roles, id=old.MOVED)] == [
        ("developer-manager", b.COMPANY, "Revoked"),
        ("developer-manager", b.OTHER_COMPANY, "Active"),
    ]
    bridged.run("UPDATE identity.role_assignments SET status = 'Revoked'")
    assert pin.roles(old.MOVED) == []


LIFT = "UPDATE identity.users SET status = 'Active', replica_version = 9 WHERE id = :id"


def test_only_an_older_sync_that_is_in_charge_lifts_talents_block(bridged, migrate, sync, pin):
    migrate()
    start_the_bridge()
    sync.together(b.user_blocked(6, old.SAME), b.user_blocked(6, old.MOVED))
    migrate()
    with pytest.raises(DBAPIError, match="Talent restricts"):
        bridged.run(LIFT, id=old.SAME)

    bridged.run(old.page_sql("reading_settings"))  # Roll back.
    bridged.run(LIFT, id=old.SAME)
    start_the_bridge()

    with pytest.raises(DBAPIError, match="Talent restricts"):
        bridged.run(LIFT, id=old.MOVED)
    sync.together(b.user_blocked(8, old.SAME))
    assert pin.user(old.SAME)["status"] == "Active"


def test_the_older_sync_lifts_its_own_blocks_and_never_pins(bridged, migrate, pin):
    versions = itertools.count(6)

    def older_sync_sets(status, *ids):
        write = "UPDATE identity.users SET status = :status, replica_version = :new WHERE id = :id"
        for id in ids:
            bridged.run(write, status=status, new=next(versions), id=id)

    migrate()
    old.add_user(bridged, old.NEW, "Blocked")
    older_sync_sets("Blocked", old.MOVED, old.RENAMED)
    older_sync_sets("Archived", old.DELETED)
    bridged.run("UPDATE identity.users SET status = 'Blocked' WHERE id = :id", id=old.SAME)
    bridged.run("SELECT identity.set_user_status(:id, 'Blocked')", id=old.MOVED)
    pins, talents = (old.SAME, old.MOVED, old.WAS_BLOCKED), (old.NEW, old.RENAMED, old.DELETED)

    for status in ("Active", "Archived", "Blocked", "Active", "Active"):
        older_sync_sets(status, *pins, *talents)

    assert [pin.user(id)["status"] for id in pins + talents] == ["Blocked"] * 3 + ["Active"] * 3
    assert pin.user(old.WAS_BLOCKED)["blocked_at_adoption"]
    bridged.run("UPDATE identity.users SET status = 'Active' WHERE id = :id", id=old.SAME)
    assert pin.user(old.SAME)["status"] == "Active"


def test_the_older_sync_speaks_for_talent_only_in_talents_rows(bridged, migrate):
    migrate()
    old.add_user(bridged, old.NEW, company=None)
    write = "UPDATE identity.users SET status = 'Blocked', replica_version = 0 WHERE id = :id"
    bridged.run(write, id=old.NEW)

    assert bridged.value("SELECT identity.set_user_status(:id, 'Active')", id=old.NEW) == "Active"


def test_with_no_older_sync_a_higher_replica_version_lifts_nothing(database, migrate, sync):
    migrate()
    sync.one_by_one(b.tenant(), b.user(Status="Blocked"))
    with pytest.raises(DBAPIError, match="Talent restricts"):
        database.run(LIFT, id=b.USER)


@pytest.mark.parametrize("change", ["SET replica_version = NULL", "DROP replica_version"])
def test_a_row_without_a_replica_version_has_that_of_its_sync_state(
    bridged, migrate, sync, pin, verify, change
):
    bridged.run(f"{'UPDATE' if 'SET' in change else 'ALTER TABLE'} identity.users {change}")
    assert old.SAME not in verify([old.user(old.SAME, 4, Status="Blocked")])
    migrate("--add-columns")

    sync.one_by_one(b.user_deleted(3, old.SAME), old.user(old.SAME, 4))

    assert (pin.sessions(old.SAME), len(pin.roles(old.SAME))) == (["Active"], 1)


def test_a_repair_from_an_older_export_does_not_take_an_adopted_row_back(
    bridged, migrate, sync, pin, verify
):
    migrate()
    older = old.user(old.SAME, old.TALENTS_VERSION - 1, TenantId=b.OTHER_COMPANY)

    found = verify([older], "--repair")
    sync.work()

    assert (old.SAME in found, pin.roles(old.SAME)) == (False, [("developer-manager", b.COMPANY)])


def test_pins_other_columns_may_have_any_name(bridged, setting, migrate, sync, pin):
    words = ("is_restricted", "is_known", "who", "own", "state", "event", "step", "company")
    for table in ("companies", "users", "role_assignments"):
        bridged.run(f"ALTER TABLE identity.{table} {', '.join(f'ADD {it} text' for it in words)}")
    for name in ("first_name", "last_name", "middle_name"):
        bridged.run(f"ALTER TABLE identity.users RENAME name_{name} TO {name}")
    setting("COLUMNS", json.loads(old.SETTINGS["COLUMNS"]) | {"users": {}})
    migrate()

    sync.together(old.user(old.MOVED, TenantId=b.OTHER_COMPANY))

    assert pin.roles(old.MOVED) == [("developer-manager", b.OTHER_COMPANY)]


def test_an_upgrade_says_who_blocked_the_rows_that_0_2_0_adopted(
    bridged, released, migrate, sync, pin, verify
):
    confirmed, in_debt, changed = b.new_id(), b.new_id(), b.new_id()
    for id, reason in ((confirmed, "TalentBlocked"), (in_debt, "Debt"), (changed, "TalentBlocked")):
        old.add_company(bridged, id, "Suspended", reason)
    bridged.run("DROP SCHEMA news CASCADE; DROP TABLE identity.talent_sync_states")
    required = """
        SELECT format('ALTER TABLE identity.%I ALTER %I DROP NOT NULL', table_name, column_name) AS sql
        FROM information_schema.columns WHERE table_schema = 'identity' AND is_nullable = 'NO'
            AND column_name NOT IN ('id', 'migration_id')
    """
    for row in bridged.rows(required):
        bridged.run(row["sql"])
    run_migrate(released(FORMAT_2), bridged.url)
    bridged.run("SELECT identity.set_company_status(:id, 'Suspended')", id=confirmed)
    stored.apply_version_in_format_2(bridged, changed, 6)

    migrate()

    companies = (b.OTHER_COMPANY, confirmed, in_debt, changed)
    events = [*(b.tenant(7, id) for id in companies), old.user(old.WAS_BLOCKED)]
    sync.together(*events)
    assert [pin.company(id)["status"] for id in companies] == ["Active", *["Suspended"] * 3]
    listed = {id for id, each in verify(events).items() if each["adopted_block"]}
    assert listed == {in_debt, old.WAS_BLOCKED}
