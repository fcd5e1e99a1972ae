"""Versions, set-aside snapshots and tombstones."""

import pytest

from tests.support import builders as b
from tests.support.pure import a_company, a_user

MISSING = b.new_id()


def test_r2_only_a_higher_version_applies():
    user = a_user(b.user(5))
    ends = user.gets(b.user(5), b.user(4), b.user_blocked(5), b.user(6))
    assert ends == ["stale", "stale", "stale", "updated"]


def test_r2_version_zero_is_a_valid_first_version():
    user = a_user()
    assert user.gets(b.user(0), b.user(0)) == ["created", "stale"]


def test_r2_a_kafka_snapshot_below_a_status_event_is_stale_but_an_imported_one_applies():
    user = a_user(b.user(), b.user_blocked(3))
    assert user.gets(b.user(2, Email=None)) == ["stale"]
    assert user.gets(b.user(2, Email=None), source="import") == ["updated"]
    assert (user.row.email, user.row.status, user.row.replica_version) == (None, "Blocked", 3)


def test_r2_a_stale_snapshot_takes_nothing_away_however_wrong_it_is():
    user = a_user(b.user(5))
    wrong = b.user(4, Status="Blocked", FullName=None, PhoneNumber=b.OTHER_PHONE)
    assert user.gets(wrong) == ["stale"]
    assert (user.row.status, user.row.phone_number) == ("Invited", b.PHONE)


def test_r3_a_snapshot_overwrites_and_is_never_a_diff():
    company = a_company(b.tenant(), b.tenant(2, Requisites={"Inn": "1"}))
    assert (company.row.inn, company.row.kpp, company.row.legal_name) == ("1", None, None)


def test_a_changed_company_type_is_refused_and_its_block_still_applies():
    company = a_company(b.tenant())
    changed = b.tenant(2, Type="Agency", Name="Other", Status="Blocked")
    assert company.gets(changed) == ["TYPE_CHANGED"]
    assert (company.row.type, company.row.status) == ("Developer", "Suspended")
    assert company.row.name != "Other"


@pytest.mark.parametrize(
    ("wrong", "code"),
    [
        ({"FullName": None}, "INVALID_EVENT"),
        ({"FullName": b.full_name("a\0b")}, "INVALID_EVENT"),
        ({"PhoneNumber": "call me"}, "INVALID_EVENT"),
        ({"TenantId": MISSING}, "COMPANY_NOT_FOUND"),
        ({"PhoneNumber": b.OTHER_PHONE}, "PHONE_CONFLICT"),
    ],
)
def test_a_set_aside_block_applies_at_once_whatever_else_is_wrong(wrong, code):
    user = a_user(b.user(), investor_has=b.OTHER_PHONE)
    assert user.gets(b.user(2, Status="Blocked", **wrong)) == [code]
    assert (user.row.status, user.row.replica_version) == ("Blocked", 1)
    assert user.replica.revokes_sessions
    assert user.published()[:2] == [("UserBlocked", 2), ("UserUpserted", 3)]


def test_a_set_aside_deletion_applies_at_once():
    user = a_user(b.user(), b.user(2, Status="Deleted", FullName=None))
    assert (user.row.status, user.replica.roles) == ("Archived", [])


def test_a_set_aside_unblock_waits():
    user = a_user(b.user(), b.user_blocked(2), b.user(3, FullName=None))
    assert user.row.status == "Blocked"


def test_a_set_aside_snapshot_takes_the_old_phone_and_company_at_once():
    user = a_user(b.user())
    user.gets(b.user(2, TenantId=MISSING, PhoneNumber=b.OTHER_PHONE))
    assert (user.row.phone_number, user.row.company_id, user.replica.roles) == (None, None, [])
    assert user.published() == [("UserUpserted", 2), ("UserAccessChanged", 2)]
    assert (user.retries(), user.published()) == (["COMPANY_NOT_FOUND"], [])


def test_an_unreadable_phone_or_company_is_not_clearly_another():
    user = a_user(b.user())
    assert user.gets(b.user(2, TenantId="?", PhoneNumber="123")) == ["INVALID_EVENT"]
    assert user.row.phone_number == b.PHONE
    assert str(user.row.company_id) == b.COMPANY
    assert user.published() == []


def test_a_set_aside_snapshot_keeps_its_place():
    user = a_user(b.user(), investor_has=b.OTHER_PHONE)
    ends = user.gets(b.user(2, PhoneNumber=b.OTHER_PHONE), b.user_blocked(3))
    assert ends == ["PHONE_CONFLICT", "updated"]
    del user.replica.related.holders[b.OTHER_PHONE]
    assert user.retries() == ["updated"]
    assert user.row.phone_number == b.OTHER_PHONE
    assert user.row.status == "Blocked"
    assert user.row.replica_version == 3


def test_a_newer_snapshot_supersedes_even_if_it_is_set_aside_itself():
    user = a_user(b.user(TenantId=MISSING))
    assert user.gets(b.user(2, Status="Frozen")) == ["superseded", "UNKNOWN_ENUM"]
    assert [entry.event.version for entry in user.aside.values()] == [2]


def test_an_import_older_than_a_set_aside_snapshot_grants_nothing():
    user = a_user(b.user(), b.user(3, TenantId=MISSING))
    assert user.gets(b.user(2), source="import") == ["superseded"]
    assert (user.row.company_id, user.replica.roles) == (None, [])


def test_a_phone_held_by_pins_user_is_not_retried_and_one_held_by_talents_is():
    by_investor = a_user(b.user(), investor_has=b.PHONE)
    by_colleague = a_user(b.user(), colleague_has=b.PHONE)
    assert [entry.state for entry in by_investor.aside.values()] == ["dead"]
    assert [entry.state for entry in by_colleague.aside.values()] == ["waiting"]
    assert by_investor.row is by_colleague.row is None


def test_an_archived_user_competes_for_no_number():
    assert a_user(b.user(Status="Deleted"), investor_has=b.PHONE).row.phone_number == b.PHONE


def test_a_tombstone_is_skipped_without_a_snapshot_or_after_a_deletion():
    assert a_user(b.user_blocked(1)).gets(None) == ["tombstone"]
    assert a_user(b.user(), b.user_deleted(2)).gets(None) == ["tombstone"]


def test_a_tombstone_for_a_live_aggregate_is_for_a_person_to_decide():
    user = a_user(b.user())
    assert user.gets(None) == ["TOMBSTONE"]
    assert user.row.status == "Invited"
