"""The SQL functions for other PIN code, and what the database refuses."""

import itertools

import pytest
from sqlalchemy import text
from sqlalchemy.exc import DBAPIError

from tests.support import builders as b
from tests.support import stored
from tests.support.database import Database, migrate
from tests.support.pin import Pin
from tests.support.released import FORMAT_1, run_migrate


@pytest.fixture(autouse=True)
def manager(sync, pin):
    sync.one_by_one(b.tenant(), b.user())
    pin.sign_in()


def set_user(pin, status, id=b.USER):
    return pin.db.value("SELECT identity.set_user_status(:id, :status)", id=id, status=status)


def set_company(pin, status, reason=None):
    call = "SELECT identity.set_company_status(:id, :status, :reason)"
    return pin.db.value(call, id=b.COMPANY, status=status, reason=reason)


def messages_of(pin, id, change):
    """Return the messages that `change` publishes, with Versions relative to the one before."""
    seen, version = len(pin.outbox(id)), (pin.user(id) or pin.company(id))["version"]
    change()
    return [
        (row["event_type"], row["payload"] | {"Version": row["payload"]["Version"] - version})
        for row in pin.outbox(id)[seen:]
    ]


def test_a_block_is_published_as_the_sync_publishes_it(sync, pin):
    ours = messages_of(pin, b.USER, lambda: set_user(pin, "Blocked"))
    assert pin.sessions() == ["Revoked"]
    lifted = messages_of(pin, b.USER, lambda: set_user(pin, "Active"))

    assert len(ours) == 2
    assert ours == messages_of(pin, b.USER, lambda: sync.together(b.user_blocked(2)))
    assert lifted == messages_of(pin, b.USER, lambda: sync.together(b.user_unblocked(3)))


def test_archiving_is_published_as_the_sync_publishes_a_deletion(sync, pin):
    with pin.db.engine.connect() as connection:  # Rolled back, so that both start from one row.
        connection.execute(text(f"SELECT identity.set_user_status('{b.USER}', 'Archived')"))
        written = connection.execute(text(stored.MESSAGES_OF_KEY), {"key": b.USER})
        ours = [tuple(row) for row in written]

    sync.together(b.user_deleted(2))

    assert ours == [(row["event_type"], row["payload"]) for row in pin.outbox()]
    assert ours[-1][1]["Roles"] == []


def test_a_suspension_is_published_as_the_sync_publishes_it(sync, pin):
    ours = messages_of(pin, b.COMPANY, lambda: set_company(pin, "Suspended", "TalentBlocked"))
    lifted = messages_of(pin, b.COMPANY, lambda: set_company(pin, "Active"))

    assert len(ours) == 2
    assert ours == messages_of(pin, b.COMPANY, lambda: sync.together(b.tenant_blocked(2)))
    assert lifted == messages_of(pin, b.COMPANY, lambda: sync.together(b.tenant_unblocked(3)))


def test_a_row_is_published_as_republish_publishes_it(sync, pin, cli):
    sync.together(b.user(2, FullName=b.full_name('Ә"\\', "O'Образец", None)))
    pin.grant("Viewer", "Project", b.new_id())
    pin.grant("Viewer", "Project", b.new_id())
    pin.grant("admin", "Platform")
    for id, function in ((b.USER, "publish_user"), (b.COMPANY, "publish_company")):
        pin.db.run("DELETE FROM identity.outbox")
        assert cli("republish", id).code == 0
        theirs = pin.outbox(id)
        pin.db.run(f"SELECT identity.{function}(:id)", id=id)

        version = (pin.user(id) or pin.company(id))["version"]
        assert version == theirs[0]["payload"]["Version"] + 1
        assert [(row["event_type"], row["payload"]) for row in pin.outbox(id)[len(theirs) :]] == [
            (row["event_type"], row["payload"] | {"Version": version}) for row in theirs
        ]


def test_the_stricter_side_wins_whoever_blocks_or_unblocks_first(sync, pin):
    versions = itertools.count(2)
    for order in itertools.permutations(["pin", "talent"] * 2):
        blocking = set()
        for side in order:
            blocking ^= {side}
            expected = "Blocked" if blocking else "Active"
            if side == "pin":
                assert set_user(pin, "Blocked" if side in blocking else "Active") == expected
                set_company(pin, "Suspended" if side in blocking else "Active", "Debt")
            else:
                user, tenant = (
                    (b.user_blocked, b.tenant_blocked)
                    if side in blocking
                    else (b.user_unblocked, b.tenant_unblocked)
                )
                sync.together(user(next(versions)), tenant(next(versions)))
            reason = "Debt" if "pin" in blocking else "TalentBlocked" if blocking else None
            assert pin.user()["status"] == expected, order
            assert pin.company()["status"] == expected.replace("Blocked", "Suspended"), order
            assert pin.company()["suspension_reason"] == reason, order


def test_pins_own_user_is_blocked_and_archived_too(pin):
    pin.add_investor(b.OTHER_PHONE)
    pin.sign_in(b.INVESTOR)
    pin.grant("Investor", "Platform", id=b.INVESTOR)

    assert set_user(pin, "Blocked", b.INVESTOR) == "Blocked"
    assert (pin.sessions(b.INVESTOR), len(pin.roles(b.INVESTOR))) == (["Revoked"], 1)
    assert set_user(pin, "Archived", b.INVESTOR) == "Archived"
    assert (pin.roles(b.INVESTOR), pin.user(b.INVESTOR)["local_status"]) == ([], None)


@pytest.mark.parametrize(
    ("call", "says"),
    [
        (f"set_user_status('{b.USER}', 'blocked')", "Invited, Active, Blocked or Archived"),
        (f"set_user_status('{b.USER}', NULL)", "Invited, Active, Blocked or Archived"),
        (f"set_company_status('{b.COMPANY}', 'Blocked')", "Pending, Active, Suspended"),
        (f"set_user_status('{b.OTHER_USER}', 'Active')", "no user has the id"),
        (f"publish_company('{b.USER}')", "no company has the id"),
    ],
)
def test_a_wrong_call_says_what_is_wrong(pin, call, says):
    with pytest.raises(DBAPIError, match=says):
        pin.db.run(f"SELECT identity.{call}")


@pytest.mark.parametrize("deleted", [False, True])
def test_an_update_cannot_lift_what_talent_imposed(sync, pin, deleted):
    user, tenant = (
        (b.user_deleted, b.tenant_deleted) if deleted else (b.user_blocked, b.tenant_blocked)
    )
    sync.together(user(2), tenant(2))

    for status in ("Active", "Invited", *["Blocked"] * deleted):
        with pytest.raises(DBAPIError, match="set_user_status") as refusal:
            pin.update_user(status=status)
        assert refusal.value.orig.pgcode == "23514"
        assert refusal.value.orig.diag.constraint_name == "talent_restricts_user"
    with pytest.raises(DBAPIError, match="set_company_status"):
        pin.update_company(status="Active")
    assert set_user(pin, "Active") == ("Archived" if deleted else "Blocked")
    pin.update_user(password_hash="other fields stay writable")


def test_a_plain_update_blocks_as_pin_even_while_talent_blocks_too(sync, pin):
    pin.db.run("ALTER TABLE identity.users ADD updated_at timestamptz")
    pin.db.run("""
        CREATE FUNCTION block(who uuid) RETURNS void LANGUAGE plpgsql
        AS $$ BEGIN UPDATE identity.users SET "status" = 'Blocked' WHERE id = who; END $$
    """)
    update = "UPDATE identity.users SET {} WHERE id = :id AND status <> 'Archived'".format
    outcomes = {
        update("status = 'Blocked'"): "Blocked",
        update("updated_at = now(), version = version + 1, status = 'Blocked'"): "Blocked",
        "SELECT block(:id)": "Blocked",
        update("status = 'Archived'"): "Archived",
        update("status = 'Blocked', password_hash = 'an ORM writes every column'"): "Invited",
        update("updated_at = now()"): "Invited",
        "SELECT identity.publish_user(:id)": "Invited",
        "SELECT identity.set_user_status(:id, 'Invited')": "Invited",
    }
    users = {statement: b.new_id() for statement in outcomes}
    sync.together(*[b.user(id=key, PhoneNumber=None) for key in users.values()])
    sync.together(b.tenant_blocked(2), *[b.user_blocked(2, key) for key in users.values()])

    for statement, key in users.items():
        pin.db.run(statement, id=key)
    pin.update_company(status="Suspended", suspension_reason="Fraud")
    sync.together(b.tenant_unblocked(3), *[b.user_unblocked(3, key) for key in users.values()])

    assert {statement: pin.user(key)["status"] for statement, key in users.items()} == outcomes
    assert (pin.company()["status"], pin.company()["suspension_reason"]) == ("Suspended", "Fraud")


@pytest.mark.parametrize("status", ["Blocked", "Archived"])
def test_a_plain_update_that_blocks_revokes_the_sessions_for_good(pin, status):
    pin.add_investor(b.OTHER_PHONE)
    pin.sign_in(b.INVESTOR)
    pin.update_user(b.INVESTOR, status="Active", password_hash="new")
    assert pin.sessions(b.INVESTOR) == ["Active"]

    for key in (b.USER, b.INVESTOR):
        pin.update_user(key, status=status, password_hash="an ORM writes every column")
        pin.update_user(key, status="Active")
        assert pin.sessions(key) == ["Revoked"]


def test_pins_own_trigger_on_the_sessions_finds_its_tables_when_pin_blocks(pin):
    pin.db.run("""
        CREATE TABLE public.sign_outs (user_id uuid);
        CREATE FUNCTION public.note_sign_out() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN INSERT INTO sign_outs VALUES (NEW.user_id); RETURN NULL; END';
        CREATE TRIGGER note AFTER UPDATE ON identity.refresh_sessions
        FOR EACH ROW EXECUTE FUNCTION public.note_sign_out()
    """)
    assert set_user(pin, "Blocked") == "Blocked"
    assert pin.db.value("SELECT user_id::text FROM public.sign_outs") == b.USER


def test_a_writer_with_no_privilege_on_the_sessions_revokes_them_too(pin):
    with pin.db.engine.connect() as connection:  # It rolls back, and so leaves no role behind.
        connection.exec_driver_sql("""
            CREATE ROLE only_users; GRANT USAGE ON SCHEMA identity TO only_users;
            GRANT SELECT, UPDATE ON identity.users TO only_users; SET LOCAL ROLE only_users;
            UPDATE identity.users SET status = 'Blocked'; RESET ROLE
        """)
        sessions = connection.scalars(text("SELECT status FROM identity.refresh_sessions")).all()

    assert sessions == ["Revoked"]


@pytest.mark.parametrize("phone", ["89161234567", "+7 916 765-43-21", "", "+79167654321\n"])
def test_a_new_number_must_be_e164(pin, phone):
    with pytest.raises(DBAPIError, match=r"not E\.164"):
        pin.add_investor(phone)
    with pytest.raises(DBAPIError, match=r"not E\.164"):
        pin.update_user(phone_number=phone)


def test_rows_of_format_1_stay_updatable_and_their_blocks_are_guarded(empty_database_url, released):
    run_migrate(released(FORMAT_1), empty_database_url)
    old = Pin(Database(empty_database_url))
    old.add_investor("8 (916) 123-45-67")
    # Talent blocked both, and a sign-in lifted the second block.
    for id, status in ((b.USER, "Blocked"), (b.OTHER_USER, "Active")):
        old.add_investor(None, id)
        old.update_user(id, status=status, local_status="Active", sync_source="TalentIdentity")
        stored.add_blocked_user_in_format_1(old.db, id)
    migrate(empty_database_url)

    old.update_user(b.INVESTOR, first_name="Новое", phone_number="8 (916) 123-45-67")
    old.update_user(b.OTHER_USER, password_hash="new")
    assert set_user(old, "Blocked", b.INVESTOR) == "Blocked"
    with pytest.raises(DBAPIError, match="Talent restricts"):
        old.update_user(status="Active")
    assert set_user(old, "Active", b.OTHER_USER) == "Blocked"
    old.db.close()
