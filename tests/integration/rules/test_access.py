"""Which events grant or revoke a user's roles, and end the sessions."""

import pytest

from tests.support import builders as b

DEFAULT = ("developer-manager", b.COMPANY)


def access_events(pin):
    rows = [row for row in pin.outbox() if row["event_type"] == "UserAccessChangedKafkaEvent"]
    return [sorted(role["Role"] for role in row["payload"]["Roles"]) for row in rows]


@pytest.mark.parametrize(
    ("status", "roles"), [("Active", [DEFAULT]), ("Blocked", [DEFAULT]), ("Deleted", [])]
)
def test_a_new_user_who_is_not_archived_gets_the_default_role(sync, pin, status, roles):
    sync.together(b.user(Status=status))
    assert pin.roles() == roles
    assert len(access_events(pin)) == len(roles)


def test_later_snapshots_never_grant_the_role_again(sync, pin, database):
    sync.together(b.user())
    database.run("UPDATE identity.role_assignments SET revoked_at = now()")
    sync.together(b.user(2))
    assert pin.roles() == []


def test_an_ordinary_update_keeps_the_sessions(sync, pin):
    sync.together(b.user())
    pin.sign_in()
    sync.together(b.user(2, Email=None), b.user_unblocked(3))
    assert pin.sessions() == ["Active"]


@pytest.mark.parametrize(
    ("fields", "session"),
    [
        ({"PhoneNumber": b.OTHER_PHONE}, "Revoked"),
        ({"PhoneNumber": None}, "Revoked"),
        ({"PhoneNumber": b.OTHER_PHONE, "Email": 5}, "Revoked"),
        ({"PhoneNumber": "8 (916) 123-45-67"}, "Active"),
        ({"PhoneNumber": "call me"}, "Active"),
    ],
    ids=["replaced", "removed", "replaced in a dead letter", "respelled", "unreadable"],
)
def test_losing_the_number_signs_the_user_out(sync, pin, fields, session):
    sync.together(b.user())
    pin.sign_in()
    sync.together(b.user(2, **fields))
    assert (pin.user()["status"], pin.roles(), pin.sessions()) == ("Active", [DEFAULT], [session])


def test_a_first_number_keeps_the_sessions(sync, pin):
    sync.together(b.user(PhoneNumber=None))
    pin.sign_in()
    sync.together(b.user(2))
    assert (pin.user()["phone_number"], pin.sessions()) == (b.PHONE, ["Active"])


def test_blocking_revokes_the_sessions_and_unblocking_does_not_bring_them_back(sync, pin):
    sync.together(b.user(), b.user(id=b.OTHER_USER, PhoneNumber=b.OTHER_PHONE))
    pin.sign_in()
    pin.sign_in(b.OTHER_USER)
    sync.together(b.user_blocked(2), b.user_unblocked(3))
    assert (pin.user()["status"], pin.sessions(), pin.roles()) == ("Active", ["Revoked"], [DEFAULT])
    assert pin.sessions(b.OTHER_USER) == ["Active"]


def test_archiving_revokes_every_role_and_session_and_a_restored_user_has_no_role(sync, pin):
    sync.together(b.user())
    pin.sign_in()
    pin.grant("moderator", "Platform")
    sync.one_by_one(b.user_deleted(2), b.user(3))
    assert (pin.user()["status"], pin.roles(), pin.sessions()) == ("Active", [], ["Revoked"])
    assert access_events(pin) == [["developer-manager"], []]


def test_a_move_revokes_sessions_and_all_but_platform_roles_and_grants_the_default(sync, pin):
    sync.together(b.user())
    pin.sign_in()
    pin.grant("moderator", "Platform")
    pin.grant("foreman", "Project", b.new_id())
    sync.together(b.user(2, TenantId=b.OTHER_COMPANY))
    assert pin.roles() == [("developer-manager", b.OTHER_COMPANY), ("moderator", None)]
    assert pin.sessions() == ["Revoked"]
    assert access_events(pin)[-1] == ["developer-manager", "moderator"]


def test_an_archived_user_who_moves_gets_no_role(sync, pin):
    sync.one_by_one(b.user(), b.user(2, TenantId=b.OTHER_COMPANY, Status="Deleted"))
    assert pin.roles() == []


def test_a_role_granted_and_revoked_in_one_task_is_stored_and_published_both_times(
    sync, pin, database
):
    sync.together(b.user(), b.user(2, TenantId=b.OTHER_COMPANY), b.user_deleted(3))
    assert database.value("SELECT count(revoked_at) FROM identity.role_assignments") == 2
    assert access_events(pin) == [["developer-manager"], ["developer-manager"], []]


def test_a_move_to_a_missing_company_revokes_at_once_and_grants_when_it_comes(sync, pin):
    sync.together(b.user())
    pin.sign_in()
    sync.together(b.user(2, TenantId=(company := b.new_id())))
    assert (pin.user()["company_id"], pin.roles(), pin.sessions()) == (None, [], ["Revoked"])
    sync.together(b.tenant(id=company))
    assert pin.roles() == [("developer-manager", company)]


def test_a_user_who_was_deleted_between_companies_is_restored_with_no_role(sync, pin):
    company = b.new_id()
    sync.one_by_one(
        b.user(), b.user(2, TenantId=company), b.user_deleted(3), b.user(4, TenantId=company)
    )
    sync.together(b.tenant(id=company))
    assert (pin.user()["status"], pin.roles()) == ("Invited", [])


@pytest.mark.parametrize("had_a_row", [True, False])
@pytest.mark.parametrize("company_first", [True, False])
def test_a_user_restored_in_another_company_has_no_role_until_it_moves_again(
    sync, pin, had_a_row, company_first
):
    company = b.tenant(id=(key := b.new_id()))
    sync.one_by_one(*[b.user()] * had_a_row, b.user_deleted(2))
    sync.one_by_one(*[company, b.user(3, TenantId=key)][:: 1 if company_first else -1])
    assert (pin.user()["status"], pin.roles()) == ("Invited", [])
    sync.together(b.user(4))
    assert pin.roles() == [DEFAULT]


def test_a_move_after_a_restoration_grants_even_if_the_first_company_never_came(sync, pin):
    sync.one_by_one(b.user(), b.user_deleted(2), b.user(3, TenantId=b.new_id()), b.user(4))
    assert pin.roles() == [DEFAULT]
