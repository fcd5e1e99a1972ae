"""The status follows from Talent's Versions, and never lifts what PIN imposed."""

import itertools
from uuid import UUID

import pytest

from tests.support import builders as b
from tests.support.pure import a_company, a_user


@pytest.mark.parametrize(
    ("talent", "company", "user"),
    [
        ("Active", "Active", "Invited"),
        ("Blocked", "Suspended", "Blocked"),
        ("Deleted", "Archived", "Archived"),
    ],
)
def test_talents_status_maps_to_pins_for_new_and_existing_entities(talent, company, user):
    assert a_company(b.tenant(Status=talent)).row.status == company
    assert a_company(b.tenant(), b.tenant(2, Status=talent)).row.status == company
    assert a_user(b.user(Status=talent)).row.status == user
    assert a_user(b.user(), b.user(2, Status=talent)).row.status == user


def test_status_events_suspend_resume_and_archive_a_company():
    company = a_company(b.tenant(), b.tenant_blocked(2))
    assert (company.row.status, company.row.suspension_reason) == ("Suspended", "TalentBlocked")
    company.gets(b.tenant_unblocked(3))
    assert (company.row.status, company.row.suspension_reason) == ("Active", None)
    company.gets(b.tenant_deleted(4))
    assert company.row.status == "Archived"


def test_an_invited_user_stays_invited_through_later_snapshots():
    assert a_user(b.user(), b.user(2)).row.status == "Invited"


def test_unblock_leaves_an_invited_user_invited():
    assert a_user(b.user(), b.user_blocked(2), b.user_unblocked(3)).row.status == "Invited"


def test_local_status_holds_pins_status_only_while_talent_restricts():
    user = a_user(b.user())
    user.pin_sets(status="Active")
    user.gets(b.user_blocked(2))
    assert (user.row.status, user.row.local_status) == ("Blocked", "Active")
    user.gets(b.user(3))
    assert (user.row.status, user.row.local_status) == ("Active", None)


@pytest.mark.parametrize("imposed", ["Blocked", "Archived"])
def test_talent_never_lifts_what_pin_imposed_before(imposed):
    user = a_user(b.user())
    user.pin_sets(status=imposed)
    user.gets(b.user(2), b.user_blocked(3))
    assert user.row.status == imposed
    user.gets(b.user_unblocked(4), b.user_deleted(5), b.user(6))
    assert (user.row.status, user.row.local_status) == (imposed, None)


@pytest.mark.parametrize("change", [{"local_status": "Blocked"}, {"status": "Archived"}])
def test_talent_never_lifts_what_pin_imposed_meanwhile(change):
    user = a_user(b.user(), b.user_blocked(2))
    user.pin_sets(**change)
    user.gets(b.user_unblocked(3))
    assert [user.row.status] == list(change.values())


def test_pins_own_suspension_reason_is_neither_replaced_nor_cleared():
    company = a_company(b.tenant())
    company.pin_sets(status="Suspended", suspension_reason="Unpaid")
    company.gets(b.tenant_blocked(2))
    assert company.row.suspension_reason == "Unpaid"
    company.gets(b.tenant_unblocked(3))
    assert (company.row.status, company.row.suspension_reason) == ("Suspended", "Unpaid")


def test_blocked_and_unblocked_leave_a_deleted_user_archived():
    user = a_user(b.user(), b.user_deleted(2), b.user_blocked(3))
    assert user.row.status == "Archived"
    user.gets(b.user_unblocked(4))
    assert user.row.status == "Archived"


def test_only_a_newer_snapshot_that_is_not_deleted_restores():
    user = a_user(b.user(), b.user_deleted(3))
    user.gets(b.user(2), b.user(3), source="import")
    user.gets(b.user(4, Status="Deleted"))
    assert user.row.status == "Archived"
    user.gets(b.user(5))
    assert user.row.status == "Invited"


def test_a_status_event_before_any_snapshot_is_remembered():
    user = a_user()
    assert user.gets(b.user_blocked(5)) == ["remembered"]
    assert (user.row, user.published()) == (None, [])

    assert user.gets(b.user(2)) == ["created"]
    assert (user.row.status, user.row.replica_version) == ("Blocked", 5)
    assert user.published() == [("UserBlocked", 1), ("UserUpserted", 2), ("UserAccessChanged", 2)]


def test_the_status_is_that_of_version_order_in_whatever_order_an_import_comes():
    events = [b.user(1), b.user_deleted(2), b.user(3), b.user_unblocked(4), b.user_blocked(5)]
    for order in itertools.permutations(events):
        user = a_user()
        user.gets(*order, source="import")
        assert (user.row.status, user.row.replica_version) == ("Blocked", 5)


def test_a_new_block_goes_before_a_waiting_snapshot_so_the_user_is_never_published_as_usable():
    user = a_user(b.user(TenantId=(company := b.new_id())))
    user.gets(b.user_blocked(2))
    user.replica.related.companies.add(UUID(company))
    user.retries()
    assert user.published()[0] == ("UserBlocked", 1)


def test_pin_may_lift_its_own_archiving_through_local_status_while_talent_blocks():
    user = a_user(b.user())
    user.pin_sets(status="Archived")
    user.gets(b.user_blocked(2))
    user.pin_sets(local_status="Active")
    user.gets(b.user_unblocked(3))
    assert (user.row.status, user.row.local_status) == ("Active", None)
