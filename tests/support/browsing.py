"""What a person does in the browser, and the events that set a scene."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.support import builders as b
from tests.support.waiting import wait_for


@contextmanager
def chromium():
    """Run the system's own Chromium during the block."""
    names = ("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=next(filter(None, map(shutil.which, names)))
        )


def click(page, name, role="link"):
    page.get_by_role(role, name=name, exact=True).first.click()


def confirm(page, button, reason="checked", double=False):
    """Tick every box, give the reason, and click the button once or twice."""
    for box in page.get_by_role("checkbox").all():
        box.check()
    form = page.locator("form", has=page.get_by_role("button", name=button))
    form.locator("[name=reason]").fill(reason)
    page.get_by_role("button", name=button).click(click_count=2 if double else 1)


def search(page, query):
    page.get_by_label("Search").fill(query)
    page.get_by_label("Search").press("Enter")


def says(page, text):
    expect(page.locator("body")).to_contain_text(text)


def new_user(**fields):
    return b.manager(b.new_id(), **fields)


def id_of(event):
    return event["Payload"]["Id"]


def make_letters(deployment, pin, *events):
    """Send events that each become a dead letter, and return the id of the last letter."""
    before = len(pin.letters())
    deployment.send(*events)
    wait_for(lambda: len(pin.letters()) == before + len(events))
    return pin.letters()[-1]["id"]


def make_conflict(deployment, pin):
    """Send a user with an investor's number. Return the event, the investor's id and the letter's."""
    user, holder = new_user(), b.new_id()
    pin.add_investor(user["Payload"]["PhoneNumber"], holder)
    return user, holder, make_letters(deployment, pin, user)
