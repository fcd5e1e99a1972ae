"""A preview names each person with the effects, and the action then does only that."""

import pytest

from admin.actions import planning
from admin.console import repairs
from tasks.periodic import prune
from tests.integration.common import Terminal, hidden_field
from tests.support import builders as b
from tests.support import stored

WHY = ("--reason", "checked")


def effects(answer):
    return {each["external_id"]: set(each["effects"]) for each in answer["people"]}


def left_out(answer):
    return [each["external_id"] for each in answer["skipped"]]


@pytest.fixture
def preview(cli, database, trail):
    """Run a dry run, which must change nothing, and return its answer."""

    def run(*command):
        before = stored.everything(database), trail()
        answer = cli(*command, "--dry-run", "--json").json
        assert (stored.everything(database), trail()) == before
        return answer

    return run


@pytest.fixture
def confirm(cli):
    def run(plan, *command):
        return cli(*command, *WHY, "--confirmation", plan["confirmation"], "--json").json

    return run


@pytest.fixture
def bad_release(sync, pin, setting):
    """Talent deletes five users. The first two deletions apply, and three are held."""
    setting("MASS_CHANGE_LIMIT", 2)
    users = [b.manager(b.new_id()) for _ in range(5)]
    sync.together(b.tenant(), *users)
    for each in users:
        pin.sign_in(each["Payload"]["Id"])
    sync.one_by_one(*[b.user_deleted(2, each["Payload"]["Id"]) for each in users])
    return [each["Payload"] for each in users]


def correct_in_talent(sync, users):
    sync.together(*[b.user(3, each["Id"], PhoneNumber=each["PhoneNumber"]) for each in users])


def test_a_replay_names_those_who_apply_fail_or_are_woken(preview, sync, pin, setting):
    pin.add_investor(b.THIRD_PHONE)
    rival, odd = b.new_id(), b.new_id()
    sync.together(
        b.tenant(Status=1),
        b.user(),
        b.user(id=rival, Status=1, PhoneNumber=b.THIRD_PHONE),
        b.user(id=odd, Status="Odd", PhoneNumber=None),
    )
    setting("ENUM_NUMBERS", {"Status": {"1": "Active"}})

    plan = preview("dlq", "replay", "--all")

    assert effects(plan) == {
        b.COMPANY: {"created"},
        b.USER: {"created", "roles_granted"},
        rival: {"conflict"},
        odd: {"refused"},
    }
    assert {each["name"] for each in plan["people"]} == {"ООО «Северный квартал»", "О*** О***"}


def test_a_later_batch_sees_the_company_of_an_earlier_one(
    preview, confirm, sync, setting, monkeypatch
):
    monkeypatch.setattr(planning, "BATCH_SIZE", 1)
    sync.together(b.user(Status=1), b.tenant(Status=1))
    setting("ENUM_NUMBERS", {"Status": {"1": "Active"}})

    plan = preview("dlq", "replay", "--all")

    assert effects(plan)[b.USER] == {"created", "roles_granted"}
    assert confirm(plan, "dlq", "replay", "--all")["count"] == 2


def test_a_letter_whose_effects_have_changed_is_left_out_and_named(
    preview, confirm, pin, conflict, api
):
    plan = preview("dlq", "replay", conflict)
    pin.update_user(b.INVESTOR, phone_number=None)

    done = confirm(plan, "dlq", "replay", conflict)

    assert (effects(plan), done["count"], left_out(done)) == ({b.USER: {"conflict"}}, 0, [b.USER])
    assert api.get(f"/audit/{done['audit_id']}").json()["left_out"] == [b.USER]
    assert pin.history() == ["dead"]


def test_a_confirmation_serves_only_its_own_request_and_only_for_a_day(
    preview, cli, database, conflict
):
    token = ("--confirmation", preview("dlq", "replay", conflict)["confirmation"])
    assert cli("dlq", "discard", conflict, *WHY, *token).code == 2
    assert cli("dlq", "replay", "--all", *token).code == 2
    stored.age(database, "previews", by="25 hours")
    prune()
    assert "last 24 hours" in cli("dlq", "replay", conflict, *token).err


def test_held_changes_are_approved_and_rejected_in_those_words(
    preview, cli, console, pin, bad_release
):
    held = [each["Id"] for each in bad_release[2:]]
    approving = preview("dlq", "replay", "--code", "HELD")
    rejecting = preview("dlq", "discard", "--code", "HELD")

    assert effects(approving) == {key: {"deleted", "roles_revoked"} for key in held}
    assert effects(rejecting) == {key: {"unblocked"} for key in held}
    assert approving["summary"] == "Would approve 3 held changes."
    assert rejecting["summary"] == "Would reject 3 held changes."
    assert "Reason is missing" in console.do("replay", code="HELD").text
    assert cli("dlq", "replay", "--code", "HELD", stdin=Terminal("y\n")).code == 2
    assert len(pin.letters()) == 3
    assert "Approved 3 held changes" in console.do("replay", code="HELD", reason="meant").text


def test_a_mass_change_names_everyone_and_leads_through_restoring_to_closing(
    preview, cli, api, sync, bad_release
):
    ids = [each["Id"] for each in bad_release]
    [incident] = cli("incidents", "list", "--json").json
    assert incident["by_effect"] == {"deleted": 5}
    assert effects(incident) == {
        key: {"deleted", "roles_revoked" if key in ids[:2] else "held"} for key in ids
    }
    assert all(key in cli("incidents", "show", incident["id"]).out for key in ids)
    correct_in_talent(sync, bad_release)

    closing = preview("incidents", "close", incident["id"])
    lacking = api.get("/incidents/mass-change/people?effect=roles_revoked").json()["items"]
    restoring = preview("roles", "restore", "--since", incident["began_at"])

    assert set(effects(closing)) == {each["external_id"] for each in lacking} == set(ids[:2])
    assert "still lack their roles: 2" in closing["warnings"][0]
    assert "may be held" in closing["warnings"][1]
    assert effects(restoring) == {key: {"roles_granted"} for key in ids[:2]}
    cli("roles", "restore", "--since", incident["began_at"], *WHY)
    assert cli("incidents", "close", incident["id"], *WHY, "--json").json["people"] == []
    closed = cli("incidents", "list", "--closed", "--json").json
    assert [each["id"] for each in closed] == [incident["id"]]


def test_restoring_leaves_out_and_names_whoever_is_archived_or_has_changed(
    preview, confirm, sync, pin, bad_release
):
    first, second = (each["Id"] for each in bad_release[:2])
    correct_in_talent(sync, bad_release[:1])
    command = ("roles", "restore", "--since", "2020-01-01")
    plan = preview(*command)
    correct_in_talent(sync, bad_release[1:2])
    sync.together(b.user_blocked(4, first))

    done = confirm(plan, *command)

    assert (list(effects(plan)), left_out(plan)) == ([first], [second])
    assert done["users"] == 0
    assert left_out(done) == [first]
    assert pin.roles(first) == []
    assert pin.roles(second) == []


def test_an_accept_names_the_word_and_leaves_out_one_that_came_later(
    preview, confirm, cli, sync, pin
):
    sync.one_by_one(b.tenant(), b.user(999), block := b.user_blocked(2))
    command = ("incidents", "accept", "--kind", "CONTRADICTION")
    plan = preview(*command)
    sync.together(b.user_deleted(3))

    done = confirm(plan, *command)
    sync.work()

    assert effects(plan) == {b.USER: {"blocked"}}
    assert f"now Blocked, Version 2 (event {block['EventId']}" in plan["people"][0]["note"]
    assert (left_out(done), pin.user()["status"]) == ([b.USER], "Invited")
    assert "now Deleted, Version 3" in cli("incidents", "list").out
    assert effects(preview(*command)) == {b.USER: {"deleted", "roles_revoked"}}
    closing = preview("incidents", "close", "--kind", "CONTRADICTION")
    assert "If that Version is bogus" in closing["warnings"][0]


def test_taking_a_number_names_both_users(preview, conflict):
    assert effects(preview("conflicts", "take-number", conflict)) == {
        b.USER: {"created", "roles_granted"},
        b.INVESTOR: {"phone_lost"},
    }


@pytest.fixture
def archived(sync):
    other = b.user(id=b.OTHER_USER, PhoneNumber=None)
    sync.one_by_one(b.tenant(), b.user(), other, b.user_deleted(2), b.user_deleted(2, b.OTHER_USER))


def test_an_erasure_leaves_out_a_user_who_has_come_back(preview, confirm, sync, pin, archived):
    plan = preview("erase", b.USER, b.OTHER_USER)
    sync.together(b.user(3))

    done = confirm(plan, "erase", b.USER, b.OTHER_USER)

    assert effects(plan) == {b.USER: {"erased"}, b.OTHER_USER: {"erased"}}
    assert (list(effects(done)), left_out(done)) == ([b.OTHER_USER], [b.USER])
    assert (bool(pin.user()["email"]), pin.user(b.OTHER_USER)["email"]) == (True, None)


def test_a_form_that_was_edited_after_its_preview_does_nothing(console, archived, trail):
    token = hidden_field("confirmation", console.get(f"/do/erase?ids={b.USER}").text)

    edited = {"ids": b.OTHER_USER, "confirmation": token, "checked": "on", "reason": "x"}
    page = console.submit("/do/erase", **edited).text

    assert "nothing was done" in page
    assert b.OTHER_USER in page
    assert b.USER not in page
    assert trail() == []
    assert b.USER in console.get(f"/previews/{token}.csv").text


def test_a_time_that_the_browser_spells_shorter_is_the_same_choice(console, sync, pin):
    sync.one_by_one(b.tenant(), b.user(), b.user_deleted(2), b.user(3))
    page = console.get("/do/restore-roles?since=2020-01-01T09:30:00").text
    token = hidden_field("confirmation", page)

    console.submit("/do/restore-roles", since="2020-01-01T09:30", confirmation=token, reason="x")

    assert pin.roles()


def test_a_large_preview_counts_everyone_and_its_file_names_those_who_are_left_out_too(
    console, sync, pin, bad_release, monkeypatch
):
    monkeypatch.setattr(repairs, "MOST_SHOWN", 1)
    console.do("replay", code="HELD", reason="meant")
    sync.work()
    correct_in_talent(sync, bad_release[:3])

    page = console.get("/do/restore-roles?since=2020-01-01").text
    token = hidden_field("confirmation", page)
    file = console.get(f"/previews/{token}.csv").text
    console.submit("/do/restore-roles", since="2020-01-01", confirmation=token, reason="x")

    ids = [each["Id"] for each in bad_release]
    assert (sum(key in page for key in ids), "<b>3</b>" in page) == (2, True)
    assert f"/previews/{token}.csv" in page
    assert [file.count(each) for each in (*ids, "О*** О***", "Archived")] == [1] * 5 + [5, 2]
    assert [bool(pin.roles(key)) for key in ids] == [True] * 3 + [False] * 2


def test_the_first_people_of_a_large_preview_cannot_be_confirmed_but_the_whole_can(
    console, sync, pin, bad_release, monkeypatch
):
    monkeypatch.setattr(repairs, "MOST_SHOWN", 1)
    monkeypatch.setattr(repairs, "MOST_AT_ONCE", 2)

    first = console.get("/do/discard?code=HELD").text
    console.submit("/do/discard", code="HELD", reason="wrong")
    assert sum(each["Id"] in first for each in bad_release) == 1
    assert ("the first of 3" in first, 'name="confirmation"' in first) == (True, False)
    assert pin.letter_codes() == ["HELD"] * 3

    whole = console.submit("/do/discard", code="HELD", preview="all").text
    assert "Reject 3 held changes" in whole
    token = hidden_field("confirmation", whole)
    console.submit("/do/discard", code="HELD", confirmation=token, reason="wrong")
    assert pin.letter_codes() == []


def test_a_preview_that_found_nothing_confirms_nothing(api, sync, pin):
    given = {"all": True, "reason": "noise"}
    plan = api.post("/dead-letters/discard", json=given | {"dry_run": True}).json()
    sync.together(b"not json")

    done = api.post("/dead-letters/discard", json=given | {"confirmation": plan["confirmation"]})

    assert (done.json()["count"], pin.letter_codes()) == (0, ["INVALID_EVENT"])


def test_a_terminal_is_not_asked_about_nothing_and_gets_a_real_answer(cli):
    done = cli("dlq", "discard", "--all", *WHY, "--json", stdin=Terminal())
    assert (done.json["dry_run"], done.json["count"], done.err) == (False, 0, "")


def test_records_that_name_nobody_are_shown_once_for_each_cause(preview, sync):
    sync.together(b"not json", b"not json either", b'{"EventType": "Odd"}')
    notes = [each["note"] for each in preview("dlq", "discard", "--all")["people"]]
    assert (len(notes), len(set(notes))) == (2, 2)


def test_a_batch_does_not_end_between_one_users_letters(
    preview, confirm, sync, pin, bad_release, monkeypatch
):
    monkeypatch.setattr(planning, "BATCH_SIZE", 3)
    held = [each["Id"] for each in bad_release[2:]]
    sync.together(*[b.manager(key, 3) for key in held])
    command = ("dlq", "discard", "--code", "HELD")

    plan = preview(*command)
    done = confirm(plan, *command)

    assert effects(plan) == {key: {"unblocked"} for key in held}
    assert (done["count"], done["skipped"], pin.letters()) == (6, [], [])


def test_republishing_is_previewed_too(preview, cli, conflict):
    named = preview("republish", b.INVESTOR)
    everyone = preview("republish", "--all")

    assert (effects(named), named["people"][0]["name"][1:4]) == ({b.INVESTOR: set()}, "***")
    assert (everyone["companies"], everyone["users"], len(everyone["people"])) == (1, 1, 2)
    assert cli("republish", "--dry-run").out.startswith("Would republish companies: 1, users: 0.")
    assert cli("republish", b.new_id(), "--dry-run").code == 1
    assert cli("republish", b.INVESTOR, "--json").json["users"] == 1


def test_the_journal_has_each_way_in_which_a_hold_ends_once(cli, sync, bad_release):
    corrected, claimed, approved = bad_release[2:]
    correct_in_talent(sync, [corrected])
    sync.together(b.user(id=b.new_id(), PhoneNumber=claimed["PhoneNumber"]))
    sync.work()
    cli("dlq", "replay", "--code", "HELD")
    sync.work()

    def journal(user):
        lines = cli("changes", "--since", "2020-01-01", "--about", user["Id"], "--json").json
        return [(each["source"], *each["effects"]) for each in lines[1:]]

    assert journal(corrected) == [("kafka", "blocked"), ("kafka", "unblocked")]
    assert journal(claimed) == [("kafka", "blocked"), ("kafka", "deleted", "roles_revoked")]
    assert journal(approved) == [("kafka", "blocked"), ("replay", "deleted", "roles_revoked")]
