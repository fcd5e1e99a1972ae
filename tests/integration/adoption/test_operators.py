"""Operators' views and actions follow PIN's own names for its columns."""

from tests.support import builders as b
from tests.support import older_sync as old

WHY = ("--reason", "checked")


def test_an_adopted_block_is_not_put_down_to_pin(bridged, migrate, cli):
    migrate()
    barriers = cli("inspect", old.WAS_BLOCKED, "--json").json["barriers"]
    [own] = [each for each in barriers if "PIN" in each]
    assert "already Blocked when the sync adopted it" in own


def test_a_mass_change_is_listed_searched_erased_and_closed(
    bridged, migrate, cli, api, sync, setting
):
    migrate()
    setting("MASS_CHANGE_LIMIT", 2)
    sync.one_by_one(*[b.user_deleted(6, key) for key in (old.SAME, old.DELETED, old.MOVED)])
    sync.together(old.user(old.SAME, 7, PhoneNumber=b.THIRD_PHONE))
    [incident] = cli("incidents", "list", "--json").json

    assert len(incident["people"]) == 3
    assert old.MOVED in api.get(f"/aggregates/Tenant/{b.COMPANY}/users?stuck=true").text
    assert cli("inspect", "кварталл", "--json").out.count(b.COMPANY) == 1
    assert cli("inspect", old.phone_of(old.MOVED), "--json").json["id"] == old.MOVED
    assert cli("erase", old.DELETED, *WHY, "--json").json["users"][0]["columns"]
    assert cli("dlq", "discard", "--code", "HELD", *WHY, "--json").json["count"] == 2
    assert old.DELETED in cli("incidents", "close", incident["id"], "--dry-run").out
