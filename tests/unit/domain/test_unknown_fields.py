"""When a snapshot that leaves a field out is taken to have renamed it."""

import pytest

from tests.support import builders as b
from tests.support.pure import a_user


@pytest.mark.parametrize(
    ("said", "status", "code"),
    [
        ("Blocked", "Blocked", "UNKNOWN_FIELD"),
        ("Deleted", "Archived", "UNKNOWN_FIELD"),
        ("Frozen", "Invited", "UNKNOWN_ENUM"),
    ],
)
def test_a_renamed_phone_stays_while_the_snapshots_block_applies(said, status, code):
    user = a_user(b.user())
    assert user.gets(b.phoneless(2, MobilePhone=b.PHONE, Status=said)) == [code]
    assert (user.row.status, user.row.phone_number) == (status, b.PHONE)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (b.user(), b.phoneless(2)),
        (b.user(), b.user(2, PhoneNumber=None, Tags=[])),
        (b.user(created_at=1), b.phoneless(2, CreatedAt=2)),
        (b.user(), b.phoneless(2, _etag=1, **{"$type": "User"})),
        (b.phoneless(1), b.phoneless(2, Tags=[])),
    ],
    ids=[
        "no unknown member",
        "explicit null",
        "an old member",
        "known members",
        "nothing to erase",
    ],
)
def test_any_other_snapshot_without_a_phone_applies(first, second):
    user = a_user(first)
    assert (user.gets(second), user.row.phone_number) == (["updated"], None)
