"""`inspect` says why a manager cannot sign in, and every view masks personal data."""

import re

import pytest

from tests.integration.common import is_masked
from tests.support import builders as b
from tests.support import stored


@pytest.mark.parametrize(
    ("events", "words"),
    [
        ([b.user()], "has never signed in"),
        ([b.user(), b.user_blocked(2)], "Talent has blocked the account"),
        ([b.user(), b.user_deleted(2)], "Talent has deleted the account"),
        ([b.user(), b.user_deleted(2), b.user(3)], "has no role"),
        ([b.user(PhoneNumber=None)], "no phone number"),
        ([b.user(), b.tenant_blocked(2)], "The company is Suspended"),
        ([b.user(), b.user(2, TenantId=b.OTHER_COMPANY)], "belongs to no company"),
        ([b.user(TenantId=b.OTHER_COMPANY)], "waiting for a retry. The company is not in PIN"),
        ([b.user(PhoneNumber="call me")], "Version 1 is dead letter"),
        ([b.user_blocked(2)], "An import supplies a snapshot"),
        ([b.user_deleted(2)], "PIN has no account, and Talent has deleted it"),
    ],
)
def test_inspect_says_in_words_what_is_in_the_way(cli, console, sync, events, words):
    sync.one_by_one(b.tenant(), *events)
    out = cli("inspect", b.USER).out
    assert words in out
    assert ("cannot sign in" in out) == (words != "has never signed in")
    assert words in re.sub("<[^>]+>", "", console.get(f"/aggregates/User/{b.USER}").text)


def test_a_block_of_pins_own_is_told_apart_from_talents(cli, sync, pin):
    sync.one_by_one(b.tenant(), b.user())
    pin.update_user(status="Blocked")
    [barrier] = cli("inspect", b.USER, "--json").json["barriers"]
    assert barrier.startswith("PIN itself made the account Blocked")
    sync.together(b.user_blocked(2))
    assert len(cli("inspect", b.USER, "--json").json["barriers"]) == 2


def test_each_event_has_its_fate_and_a_pruned_one_is_left_out(cli, sync, database):
    sync.one_by_one(b.tenant(), first := b.user(2), first, b.user(1), b.user(3, Status="Odd"))
    sync.store(b.user_blocked(4))
    events = cli("inspect", b.USER, "--json").json["events"]
    fates = [each["reason"] or each["state"] for each in events]
    assert fates == ["applied", "duplicate", "stale", "dead", "pending"]
    stored.strip_finished_events(database, reason="duplicate")
    assert len(cli("inspect", b.USER, "--json").json["events"]) == 4


def test_a_user_is_found_by_any_spelling_also_in_a_set_aside_snapshot(cli, sync, conflict):
    braced = "{" + b.USER.upper() + "}"
    for query in (braced, "8 (916) 123-45-67", "9161234567", "Sample.Manager@example.com"):
        assert cli("inspect", query, "--json").json["id"] == b.USER
    [holder] = cli("inspect", b.PHONE, "--json").json["other_matches"]
    assert (holder["aggregate_type"], holder["id"]) == ("User", b.INVESTOR)
    sync.together(b.user(2, PhoneNumber=b.OTHER_PHONE))
    assert cli("inspect", b.OTHER_PHONE, "--json").json["id"] == b.USER
    assert "PIN created this row" in cli("inspect", b.PHONE).out


def test_a_tenant_and_a_user_may_share_an_id(cli, sync):
    sync.one_by_one(b.tenant(), b.user(id=b.COMPANY))
    assert cli("inspect", b.COMPANY, "--json").json["aggregate_type"] == "Tenant"
    assert cli("inspect", b.COMPANY, "--type", "user", "--json").json["aggregate_type"] == "User"


def test_every_view_masks_until_asked(cli, api, console, sync, pin, trail):
    pin.add_investor(b.OTHER_PHONE)
    sync.one_by_one(b.tenant(), b.user(), b.user(id=b.OTHER_USER))
    sync.retry(13)
    sync.together(b.user(id=b.new_id(), PhoneNumber=b.OTHER_PHONE))
    letter = pin.letters()[0]["id"]
    for command in (f"inspect {b.USER}", f"inspect {b.OTHER_USER}", "conflicts list", "dlq list"):
        for ran in (cli(*command.split()), cli(*command.split(), "--json")):
            assert (ran.code, is_masked(ran.out)) == (0, True), command
    for path in (f"/aggregates/User/{b.OTHER_USER}", "/conflicts", "/dead-letters"):
        for answer in (api.get(path), console.get(path)):
            assert (answer.status_code, is_masked(answer.text)) == (200, True), path
    assert is_masked(console.get(f"/dead-letters/{letter}").text)
    assert is_masked(console.submit("/search", query=b.PHONE).text.partition("<main>")[2])
    assert trail() == []


def test_revealing_personal_data_needs_a_reason_and_is_recorded(cli, api, console, conflict, trail):
    assert cli("inspect", b.USER, "--reveal").code == cli("dlq", "reveal", conflict).code == 2
    path = f"/aggregates/User/{b.USER}"
    for text in (
        cli("inspect", b.PHONE, "--reveal", "--reason", "a call").out,
        cli("dlq", "reveal", conflict, "--reason", "a call").out,
        api.post(f"{path}/reveal", json={"reason": "a call"}).text,
        console.submit(path, reason="a call").text,
        console.submit(f"/dead-letters/{conflict}", reason="a call").text,
    ):
        assert b.PHONE in text
    assert [(each["action"], each["reason"]) for each in trail()] == [("reveal", "a call")] * 5
    assert is_masked(str(trail()))


def barriers(cli, key=b.USER):
    return " ".join(cli("inspect", key, "--json").json["barriers"])


@pytest.mark.parametrize("has_row", [False, True])
def test_a_user_in_a_conflict_is_told_of_a_block_and_a_suspended_company_too(
    cli, sync, pin, has_row
):
    pin.add_investor()
    sync.one_by_one(b.tenant(), *[b.user(PhoneNumber=b.OTHER_PHONE)] * has_row)
    sync.one_by_one(b.user(2), b.user_blocked(3), b.tenant_blocked(2))

    assert "Talent has blocked the account" in barriers(cli)
    assert "The company is Suspended" in barriers(cli)


def test_pins_own_manager_in_a_suspended_company_cannot_work(cli, sync, pin):
    sync.one_by_one(b.tenant(), b.tenant_blocked(2))
    pin.add_investor()
    assert barriers(cli, b.INVESTOR) == ""
    pin.update_user(b.INVESTOR, type="DeveloperManager", company_id=b.COMPANY)
    assert barriers(cli, b.INVESTOR) == "The company is Suspended."


def test_the_holder_is_shown_the_conflict_and_then_that_care_took_the_number(cli, sync, conflict):
    before = cli("inspect", b.INVESTOR).out
    cli("conflicts", "take-number", conflict, "--reason", "checked")
    sync.work()

    assert f"holder in a phone conflict with {b.USER}" in before
    assert f"Care took this user's phone number for {b.USER}" in cli("inspect", b.INVESTOR).out


def test_a_history_that_is_cut_says_so(cli, console, sync):
    sync.together(*[b.tenant(version) for version in range(1, 204)])

    assert "3 older events are not shown" in cli("inspect", b.COMPANY).out
    assert "not shown: 3." in console.get(f"/aggregates/Tenant/{b.COMPANY}").text


def remarks(cli, key=b.USER):
    return " ".join(cli("inspect", key, "--json").json["remarks"])


def test_a_user_whose_company_is_a_dead_letter_is_told_so(cli, sync, pin):
    sync.together(b.user())
    assert f"Its company {b.COMPANY} has not come from Talent" in remarks(cli)
    sync.together(b.tenant(Type="Bank"))
    assert f"has come from Talent, but is dead letter {pin.letters()[0]['id']}" in remarks(cli)
    assert "not come" not in cli("inspect", b.USER).out


def test_a_second_and_a_third_obstacle_are_shown_with_the_first(cli, sync, pin):
    pin.add_investor()
    sync.together(b.user(Status="Odd"))
    for words in ("Status is unknown", "has not come", f"held by PIN's own user {b.INVESTOR}"):
        assert words in remarks(cli)


def test_a_user_with_an_open_contradiction_is_not_green(cli, console, sync):
    sync.one_by_one(b.tenant(), b.user(999), b.user_blocked(2))
    assert "PIN and Talent disagree" in cli("inspect", b.USER).out
    assert "verdict bad" in console.get(f"/aggregates/User/{b.USER}").text


def test_a_conflict_names_whoever_holds_the_number_now(api, pin, conflict):
    def holders():
        [found] = api.get("/conflicts").json()["items"]
        return found["holder"] and found["holder"]["id"], found["former_holder_id"]

    pin.update_user(b.INVESTOR, phone_number=b.OTHER_PHONE)
    assert holders() == (None, b.INVESTOR)
    pin.add_investor(id=b.OTHER_USER)
    assert holders() == (b.OTHER_USER, b.INVESTOR)


def test_a_company_lists_its_stuck_managers_even_if_it_is_missing(api, console, sync, conflict):
    fine = b.user(id=b.new_id(), PhoneNumber=None)
    sync.together(fine, b.user(id=b.OTHER_USER, TenantId=b.OTHER_COMPANY))

    for company, user in ((b.COMPANY, b.USER), (b.OTHER_COMPANY, b.OTHER_USER)):
        [stuck] = api.get(f"/aggregates/Tenant/{company}/users?stuck=true").json()["items"]
        page = console.get(f"/aggregates/{company}")
        assert (stuck["id"], page.status_code, user in page.text) == (user, 200, True)
    assert len(api.get(f"/aggregates/Tenant/{b.COMPANY}/users").json()["items"]) == 2
