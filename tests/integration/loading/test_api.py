"""The client of Talent's API, against a real HTTP server."""

import json
import time

import pytest

from tests.support import builders as b

TENANT, USER = b.tenant()["Payload"], b.user()["Payload"]
SOON = {"Retry-After": "1"}


def page(*items, cursor=None):
    return {"Items": items, "NextCursor": cursor}


@pytest.fixture
def fetch(cli, talent):
    def run(*options):
        ran = cli("import", "--from-api", talent.url, *options)
        assert talent.token not in ran.out + ran.err
        return ran

    return run


def test_cursors_are_followed_through_empty_pages(fetch, talent, sync, pin):
    camel = {"items": [USER], "nextCursor": None}
    talent.serve(tenants=[page(TENANT)], users=[page(cursor="a+b=&"), page(cursor="2"), camel])
    assert fetch().code == 0
    sync.work()
    assert pin.user()["status"] == "Invited"
    assert [cursor for _, cursor in talent.requests] == [None, None, "a+b=&", "2"]


def test_the_reading_settings_hold_for_the_api(fetch, talent, sync, pin, setting):
    setting("FIELDS", {"User": {"PhoneNumber": "Mobile"}})
    talent.serve(tenants=[page(TENANT)], users=[page(USER | {"Mobile": b.OTHER_PHONE})])
    assert fetch().code == 0
    sync.work()
    assert pin.user()["phone_number"] == b.OTHER_PHONE


def test_the_endpoint_says_what_an_item_is_and_a_bad_one_costs_only_itself(fetch, talent):
    talent.serve(users=[page(TENANT, None, USER | {"Email": "\ud800"}, USER)])
    ran = fetch("--dry-run")
    assert "/users item 1: IDENTITY_SYNC_INVALID_EVENT: TenantId is missing" in ran.err
    assert "tenants 0, users 1, status events 0, ignored 0, bad 3" in ran.out


def test_429_5xx_and_a_timeout_are_retried_after_the_time_asked(fetch, talent, setting):
    setting("TALENT_API_TIMEOUT_SECONDS", 1)
    past = {"Retry-After": "Wed, 21 Oct 2015 07:28:00 GMT"}
    talent.serve(tenants=[None, (503, past), (429, {"Retry-After": "4"}), page(TENANT)])
    began = time.monotonic()
    ran = fetch("--dry-run")
    causes = [json.loads(line)["cause"] for line in ran.err.splitlines()]
    assert causes == ["ReadTimeout", "HTTP 503", "HTTP 429"]
    # The timeout, two pauses of its own, and the one asked. A slow machine only adds to them.
    assert time.monotonic() - began >= 1 + 0.5 + 1 + 4
    assert (ran.code, "tenants 1" in ran.out) == (0, True)


@pytest.mark.parametrize("time_asked", ["soon", f"Wed, {'9' * 400} Oct 2015 07:28:00 GMT"])
def test_an_unreadable_retry_after_is_retried_like_none(fetch, talent, time_asked):
    talent.serve(tenants=[(429, {"Retry-After": time_asked}), page(TENANT)])
    ran = fetch("--dry-run")
    assert (ran.code, "tenants 1" in ran.out) == (0, True)


def test_retries_are_bounded_and_what_came_before_is_kept(fetch, talent, pin):
    talent.serve(tenants=[page(TENANT)], users=[(500, SOON)])
    ran = fetch()
    assert (ran.code, len(talent.requests)) == (1, 1 + 6)
    assert "in all 6 tries (HTTP 500)" in ran.err
    assert pin.history(b.COMPANY) == ["pending"]


@pytest.mark.parametrize(
    ("answers", "problem"),
    [
        ([(401, {})], "refused the token"),
        ([(302, {"Location": "/elsewhere"})], "HTTP 302"),
        ([b"<html>"], "other than JSON with Items"),
        ([{"NextCursor": None}], "other than JSON with Items"),
        ([page(cursor="a"), page(cursor="b"), page(cursor="a")], "repeats a cursor"),
    ],
    ids=["401", "redirect", "html", "no items", "loop"],
)
def test_an_answer_that_no_retry_can_mend_stops_it_with_one_line(fetch, talent, answers, problem):
    talent.serve(tenants=list(answers))
    ran = fetch("--dry-run")
    assert (ran.code, ran.err.count("\n"), len(talent.requests)) == (1, 1, len(answers))
    assert problem in ran.err


def test_the_token_is_required_and_may_take_the_prefix(fetch, talent, monkeypatch):
    monkeypatch.delenv("TALENT_API_TOKEN")
    assert "TALENT_API_TOKEN is not set" in fetch("--dry-run").err
    monkeypatch.setenv("TALENT_SYNC_TALENT_API_TOKEN", f"{talent.token}\nmore")
    assert fetch("--dry-run").code == 2
    monkeypatch.setenv("TALENT_SYNC_TALENT_API_TOKEN", f"{talent.token}\n")
    assert fetch("--dry-run").code == 0


def test_a_url_with_a_password_is_refused_and_not_repeated(cli, talent):
    ran = cli("import", "--from-api", talent.url.replace("//", "//user:secret@"))
    assert (ran.code, "secret" in ran.err, talent.requests) == (2, False, [])


def test_verify_reads_the_api_too(cli, talent, sync):
    sync.one_by_one(b.tenant())
    talent.serve(tenants=[page(TENANT)], users=[page(USER)])
    ran = cli("verify", "--from-api", talent.url)
    assert (ran.code, ran.out.split()[:3]) == (1, ["missing", "User", b.USER])


@pytest.mark.parametrize(
    ("count", "rest"), [(500, {"ContinuationToken": "p2"}), (500, {}), (100, {"HasMore": True})]
)
def test_a_page_that_may_go_on_under_another_name_is_not_taken_for_the_last(
    fetch, talent, count, rest
):
    talent.serve(users=[{"Items": [USER] * count} | rest])
    ran = fetch("--dry-run")
    assert ran.code == 1
    assert all(name in ran.err for name in ("NextCursor", "'Items'", *rest))


def test_a_last_page_needs_no_cursor(fetch, talent):
    talent.serve(tenants=[page(*[TENANT] * 500)], users=[{"Items": [USER], "HasMore": False}])
    assert fetch("--dry-run").code == 0


@pytest.mark.parametrize("command", ["import", "verify"])
def test_the_token_goes_unencrypted_only_to_loopback_unless_that_is_allowed(
    cli, talent, database, monkeypatch, command
):
    # This reaches the same server, by an address that is not loopback.
    url = talent.url.replace("127.0.0.1", "0.0.0.0")
    monkeypatch.setenv("no_proxy", "*")

    refused = cli(command, "--from-api", url)

    assert (refused.code, "--allow-http" in refused.err, talent.requests) == (2, True, [])
    cli(command, "--from-api", url, "--allow-http")
    assert len(talent.requests) == 2
