"""`roles restore` gives back what the sync revoked, and leaves what people did."""

import pytest

from tasks.periodic import prune
from tests.support import builders as b
from tests.support import stored

DEFAULT = ("developer-manager", b.COMPANY)
PROJECT = b.new_id()
NARROWED = [("foreman", PROJECT), ("moderator", None)]


@pytest.fixture
def restore(sync, pin, cli, database):
    """Narrow the user's roles by hand, and return a function that restores from just after that."""
    sync.together(b.tenant(), b.tenant(id=b.OTHER_COMPANY), b.user())
    revoke(database, "developer-manager")
    pin.grant("foreman", "Project", PROJECT)
    pin.grant("moderator", "Platform")
    since = database.value("SELECT now()").isoformat()
    command = ("roles", "restore", "--since", since, "--reason", "bad release", "--json")
    return lambda *more: cli(*command, *more).json


def revoke(database, role):
    statement = "UPDATE identity.role_assignments SET revoked_at = now() WHERE role = :role"
    statement += " AND revoked_at IS NULL"
    assert database.run(statement, role=role)


@pytest.mark.parametrize(
    "mistake",
    [
        [b.user_deleted(2)],
        [b.user(2, TenantId=b.OTHER_COMPANY)],
        [b.user(2, TenantId=b.OTHER_COMPANY), b.user_deleted(3)],
        [b.user(2, TenantId=b.new_id())],
    ],
    ids=["deleted", "moved", "moved and deleted", "moved to nowhere"],
)
def test_the_user_has_exactly_its_old_roles_even_after_pruning(
    pin, database, restore, trail, mistake, deliver
):
    deliver(*mistake, b.user(4))
    stored.age(database, "finished entries", by="15 days")
    prune()
    before = pin.roles()
    assert (restore("--dry-run")["users"], pin.roles(), trail()) == (1, before, [])

    assert restore()["users"] == 1

    assert pin.roles() == NARROWED
    snapshot, access = (row["payload"] for row in pin.outbox()[-2:])
    assert sorted(role["Role"] for role in access["Roles"]) == ["foreman", "moderator"]
    assert snapshot["Version"] == access["Version"] == pin.user()["version"]
    assert [(each["action"], each["details"]["users"]) for each in trail()] == [
        ("restore-roles", [b.USER])
    ]
    assert restore()["users"] == 0


def test_what_people_granted_or_revoked_since_stands(sync, pin, database, restore):
    sync.one_by_one(b.user_deleted(2), b.user(3))
    pin.grant("foreman", "Project", PROJECT)
    revoke(database, "foreman")
    pin.grant("moderator", "Platform")
    pin.grant("developer-manager", "Organization", b.COMPANY)
    restore()
    assert pin.roles() == [DEFAULT, ("moderator", None)]


def test_a_role_from_the_other_company_does_not_come_back(sync, pin, restore):
    sync.together(b.user(2, TenantId=b.OTHER_COMPANY))
    pin.grant("accountant", "Organization", b.OTHER_COMPANY)
    sync.together(b.user(3))
    restore()
    assert pin.roles() == NARROWED


def test_an_untouched_default_role_comes_back_too(sync, pin, restore):
    other = {"id": b.OTHER_USER, "PhoneNumber": None}
    sync.together(
        b.user(**other),
        b.user_deleted(2, b.OTHER_USER),
        b.user(3, **other),
        b.user_deleted(2),
        b.user(3),
    )
    restore(b.OTHER_USER)
    assert (pin.roles(b.OTHER_USER), pin.roles()) == ([DEFAULT], [])


@pytest.mark.parametrize(
    "events", [[b.user_deleted(2)], [b.user_deleted(2), b.user(3, TenantId=b.OTHER_COMPANY)]]
)
def test_whoever_is_archived_or_in_another_company_is_left_out(sync, pin, restore, events):
    sync.one_by_one(*events)
    assert (restore()["left_out"], pin.roles()) == (1, [])


def test_the_sync_signs_what_it_grants_and_revokes_with_the_event(sync, database):
    sync.one_by_one(b.tenant(), first := b.user(), deletion := b.user_deleted(2))
    row = database.one(
        "SELECT sync_granted_by, sync_granted_event_id::text, sync_revoked_by, sync_revoked_event_id::text "
        "FROM identity.role_assignments"
    )
    assert tuple(row.values()) == ("system", first["EventId"], "system", deletion["EventId"])


def test_the_api_restores_and_both_faces_refuse_a_mistake(sync, pin, api, cli, restore):
    sync.one_by_one(b.user_deleted(2), b.user(3))
    body = {"since": "2020-01-01", "reason": "bad release"}
    for status, wrong in (
        (422, {"since": "yesterday"}),
        (422, {"user_ids": []}),
        (404, {"user_ids": [b.INVESTOR]}),
    ):
        assert api.post("/roles/restore", json=body | wrong).status_code == status
    assert cli("roles", "restore", "--since", "2020-01-01").code == 2
    in_the_future = api.post("/roles/restore", json=body | {"since": "2999-01-01T00:00Z"})
    assert in_the_future.json()["users"] == 0

    assert api.post("/roles/restore", json=body).json()["granted"] == 2
    assert pin.roles() == NARROWED
