"""An operator sees whom an action affects, before and after, in Chromium."""

import json
from pathlib import Path

import pytest
from playwright.sync_api import expect

from admin.console.repairs import MOST_AT_ONCE
from tests.support import builders as b
from tests.support.browsing import click, confirm, id_of, make_letters, new_user, says, search
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow


def delete_established(deployment, pin, count):
    """Create users who sign in, and have Talent delete them one by one. Only the first is not held."""
    users = [new_user() for _ in range(count)]
    deployment.send(*users)
    for key in map(id_of, users):
        wait_for(lambda key=key: pin.user(key))
        pin.sign_in(key)
        deployment.send(b.user_deleted(2, key))
        wait_for(lambda key=key: pin.user(key)["status"] != "Active")
    return [id_of(each) for each in users]


def test_a_mass_change_names_its_people_and_leads_through_restoring_to_closing(
    deployment, pin, page
):
    first, second, third = delete_established(deployment, pin, 3)

    click(page, "Incidents")
    click(page, "See who is affected")
    says(page, "It began at")
    expect(page.locator("#lacking")).to_contain_text(f"О*** О*** · ООО «Северный квартал» {first}")
    expect(page.locator("#everyone tr", has_text=third)).to_contain_text("Deleted Held")
    incident = page.url

    click(page, "Changes that are held: 2")
    page.locator("tr", has_text=third).get_by_role("link").first.click()
    click(page, "Approve…")
    expect(page.locator("#people")).to_contain_text("Deleted Roles revoked")
    confirm(page, "Approve 1 held change", "that one is meant")
    says(page, "1 applied")
    page.goto(incident)
    click(page, "Reject all…")
    confirm(page, "Reject 1 held change")
    says(page, "Rejected 1 held change")
    assert pin.user(second)["status"] == "Active"

    deployment.send(b.user(3, id=first, PhoneNumber=pin.user(first)["phone_number"]))
    wait_for(lambda: pin.user(first)["status"] == "Active")
    page.goto(incident)
    click(page, "Close…")
    says(page, "Users who still lack their roles: 2")
    page.goto(incident)
    click(page, "Restore roles…")
    expect(page.locator("#skipped")).to_contain_text(third)
    confirm(page, "Restore the roles of 1 user")
    expect(page.locator("#after tr", has_text=first)).to_contain_text("Roles granted")
    assert pin.roles(first)

    page.goto(incident)
    click(page, "Close…")
    says(page, "may be held")
    confirm(page, "Close 1 incident", double=True)
    says(page, "Closed 1 incident")
    click(page, "Incidents")
    click(page, "Closed incidents")
    says(page, "Mass change")


def test_a_large_preview_completes_itself(deployment, pin, page):
    make_letters(deployment, pin, *[new_user(Status="Odd") for _ in range(MOST_AT_ONCE + 1)])

    page.goto("/do/discard?code=UNKNOWN_ENUM")
    confirm(page, f"Discard {MOST_AT_ONCE + 1} dead letters")

    says(page, f"Discarded {MOST_AT_ONCE + 1} dead letters")
    assert pin.letters() == []


def test_an_accept_shows_the_user_and_the_event_and_leaves_out_a_later_word(deployment, pin, page):
    deployment.send(user := new_user(Version=999), block := b.user_blocked(2, key := id_of(user)))
    wait_for(pin.incidents)
    click(page, "Incidents")
    click(page, "Accept…")
    expect(page.locator("#people tr", has_text=key)).to_contain_text(block["EventId"])
    deployment.send(b.user_deleted(3, key))
    wait_for(lambda: pin.history(key) == ["applied", "stale", "stale"])

    confirm(page, "Accept 1 incident")

    expect(page.locator("#left-out")).to_contain_text(key)
    assert pin.user(key)["status"] == "Invited"
    page.locator("#left-out").get_by_role("link").click()
    says(page, "PIN and Talent disagree")
    click(page, "Accept…")
    confirm(page, "Accept 1 incident")
    says(page, "1 applied, 0 failed again")
    assert pin.user(key)["status"] == "Archived"


def test_changing_the_id_after_the_preview_erases_nobody(deployment, pin, page):
    first, second = ids = [b.new_id(), b.new_id()]
    deployment.send(*[b.user(id=key, Status="Deleted") for key in ids])
    wait_for(lambda: all(map(pin.user, ids)))
    page.goto(f"/aggregates/User/{first}")
    click(page, "Erase…")
    page.get_by_label("Users' ids").fill(second)

    confirm(page, "Erase 1 user")

    says(page, "nothing was done")
    assert all(pin.user(key)["last_name"] for key in ids)
    expect(page.locator("#people")).to_contain_text(second)
    confirm(page, "Erase 1 user", double=True)
    says(page, "Erased 1 user")
    assert [bool(pin.user(key)["last_name"]) for key in ids] == [True, False]


def test_the_journal_says_who_was_blocked_and_a_former_number_finds_its_user(deployment, pin, page):
    key = id_of(user := new_user())
    deployment.send(user, b.user(2, key, Status="Blocked", PhoneNumber=b.new_phone()))
    wait_for(lambda: pin.user(key).get("status") == "Blocked")

    click(page, "Journal")
    page.get_by_label("Effect").select_option("blocked")
    click(page, "Filter", "button")
    expect(page.locator("tr", has_text=key)).to_contain_text("Blocked Phone changed")
    with page.expect_download() as download:
        click(page, "Download CSV")
    assert key in Path(download.value.path()).read_text("utf-8-sig")

    search(page, user["Payload"]["PhoneNumber"])
    says(page, "former phone")


def test_a_correction_survives_a_refusal_and_an_outage_which_the_overview_shows(
    deployment, pin, page, postgres
):
    letter = make_letters(deployment, pin, event := new_user(Status="Odd"))
    overview = page.context.new_page()
    overview.goto("/")
    page.goto(f"/dead-letters/{letter}")
    confirm(page, "Reveal")
    expect(page.get_by_label("Body")).to_contain_text('\n    "Status": "Odd"')
    sound = json.dumps(event).replace("Odd", "Active")
    page.get_by_label("Body").fill(misspelt := sound.replace("PhoneNumber", "PhoneNumbr"))
    click(page, "Preview", "button")
    says(page, "unknown PhoneNumbr")
    expect(page.get_by_label("Body")).to_have_value(misspelt)
    page.get_by_label("Body").fill(sound)

    postgres.stop()
    try:
        click(page, "Preview", "button")
        expect(page.get_by_label("Body")).to_have_value(sound)
        says(overview, "PostgreSQL is unavailable")
        expect(overview.get_by_text("as of")).to_be_hidden()
    finally:
        postgres.start()

    expect(overview.get_by_text("as of")).to_be_visible()
    click(page, "Try again", "button")
    says(page, "How the body reads")
    expect(page.locator("#people")).to_contain_text("Created")
    confirm(page, "Replay 1 dead letter", "the status")
    says(page, "1 applied, 0 failed again")
