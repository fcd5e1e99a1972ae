"""A dead letter whose status is unknown may hide a block, so it makes the sync unhealthy."""

import pytest

from admin import prometheus
from tests.integration.common import make_roles_look_alive
from tests.support import builders as b
from tests.support.inline import record

MAY_HIDE_A_BLOCK = {
    "unreadable": record(b"{", key=b.USER),
    "an unknown type": b.envelope("UserFrozenEvent", {"Id": b.USER, "Version": 3}),
    "an unknown status": b.user(3, Status="Frozen"),
    "a tombstone": record(None, key=b.USER),
    "a block with no Version": b.user_blocked(None),
}


@pytest.fixture(autouse=True)
def loaded(sync):
    sync.together(b.tenant(), b.user())


@pytest.fixture
def shown(cli):
    """Return whether `status` is healthy, and its count, which the metric must repeat."""

    def read():
        make_roles_look_alive()
        status = cli("status", "--json").json
        count = status["possible_blocks"]
        assert f"talent_sync_possible_blocks {count}.0\n" in prometheus.render().decode()
        assert len(cli("dlq", "list", "--possible-blocks", "--json").json) == count
        return status["healthy"], count

    return read


@pytest.mark.parametrize("case", MAY_HIDE_A_BLOCK)
def test_a_possible_block_counts_until_it_is_resolved(sync, pin, cli, shown, case):
    sync.together(MAY_HIDE_A_BLOCK[case])
    assert (pin.user()["status"], shown()) == ("Invited", (False, 1))
    assert "1 dead letter may hide a block" in cli("status").out
    cli("dlq", "discard", "--all", "--reason", "Talent says that it was no block")
    assert shown() == (True, 0)


@pytest.mark.parametrize("case", MAY_HIDE_A_BLOCK)
def test_a_possible_block_does_not_count_while_the_user_is_blocked_anyway(sync, pin, shown, case):
    sync.one_by_one(b.user_blocked(2), MAY_HIDE_A_BLOCK[case])
    assert (len(pin.letters()), shown()) == (1, (True, 0))
    sync.together(b.user_unblocked(4))
    assert shown() == (False, 1)


def test_a_possible_block_does_not_count_once_the_user_is_deleted(sync, pin, shown):
    sync.one_by_one(MAY_HIDE_A_BLOCK["unreadable"], b.user_deleted(2))
    assert (len(pin.letters()), shown()) == (1, (True, 0))


def test_a_record_that_names_nobody_and_a_companys_unknown_status_count(sync, shown):
    sync.together(b"not json", b.tenant(2, Status="Frozen"))
    assert shown() == (False, 2)


@pytest.mark.parametrize(
    "event",
    [b.user(2, Email=5), b.tenant(2, Type="Bank"), b.user_blocked(2, at="yesterday")],
    ids=["a bad field", "an unknown company type", "a flawed block, which applies"],
)
def test_a_dead_letter_with_a_known_status_does_not_count(sync, pin, shown, event):
    sync.together(event)
    assert (len(pin.letters()), shown()) == (1, (True, 0))
