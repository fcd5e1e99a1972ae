"""Who may call what."""

import re

import pytest

from admin.api.app import CONSOLE
from admin.permissions import Level, level_of
from tests.support.credentials import bearer, token

STATUS, NEWS = "/api/v1/status", "/api/v1/news/signatures"


def filled(path):
    return re.sub(r"\{[^}]*\}", "1", path)


def api_routes(client):
    """List the routes from the OpenAPI document, so that a new one is tested without being named."""
    paths = client.get("/openapi.json").json()["paths"]
    found = [(method, filled(path)) for path in paths for method in paths[path] if "/api/" in path]
    assert len(found) >= 17
    return found


def console_routes():
    routes = [each for router in CONSOLE for each in router.routes]
    guarded = [each for each in routes if level_of(each.endpoint) > Level.OPEN]
    return [(method, filled(each.path)) for each in guarded for method in each.methods]


def test_every_api_route_wants_a_token_before_it_reads_the_body(stranger):
    for method, path in api_routes(stranger):
        answer = stranger.request(
            method, path, content="{", headers={"Content-Type": "application/json"}
        )
        assert answer.status_code == 401, path
        assert answer.headers["Content-Type"] == "application/problem+json"
        assert answer.headers["WWW-Authenticate"] == "Bearer"


@pytest.mark.parametrize(
    "claims",
    [
        {"permissions": None},
        {"permissions": ["news.posts.read"]},
        {"permissions": "no-identity.users.manage"},
        {"scope_type": "Organization"},
        {"scope_type": None},
    ],
)
def test_every_route_but_news_wants_the_permission_at_platform_scope(stranger, claims):
    for method, path in api_routes(stranger):
        answer = stranger.request(method, path, json={"posts": []}, headers=bearer(**claims))
        assert answer.status_code == (200 if path == NEWS else 403), path
    assert stranger.post("/sign-in", data={"token": token(**claims)}).status_code == 403
    for method, path in console_routes():
        assert stranger.request(method, path, headers=bearer(**claims)).status_code == 403, path


def test_a_token_that_cannot_be_trusted_is_401(stranger):
    for bad in (
        "nonsense",
        token(exp=1),
        token(exp=None),
        token(exp="soon"),
        token(sub=None),
        token(sub=" "),
        token(sub="a\0"),
        token(sub="\ud800"),
        token(aud=None),
        token(aud="another"),
        token("another-secret-" * 3),
        token(algorithm="HS512"),
        token(None, "none"),
    ):
        assert stranger.get(STATUS, headers={"Authorization": f"Bearer {bad}"}).status_code == 401
    assert stranger.get(STATUS, headers=bearer()).status_code == 200


def test_with_no_secret_and_no_keys_everyone_is_refused(stranger, setting, cli):
    setting("JWT_SECRET", "")
    assert stranger.get(STATUS, headers=bearer()).status_code == 401
    assert stranger.get("/healthz").status_code == 200
    assert cli("token").code == 2


def test_an_issuer_that_is_set_must_match_and_the_token_command_names_it(stranger, setting, cli):
    setting("JWT_ISSUER", "pin")
    for issuer in (None, "other"):
        assert stranger.get(STATUS, headers=bearer(iss=issuer)).status_code == 401
    issued = {"Authorization": f"Bearer {cli('token').out.strip()}"}
    assert stranger.get(STATUS, headers=issued).status_code == 200


def test_a_visit_ends_with_the_secret_that_signed_its_token(console, setting):
    setting("JWT_SECRET", "another-secret-" * 3)
    assert console.get("/audit").url.path == "/sign-in"


def test_every_console_page_sends_a_stranger_to_sign_in(stranger):
    for method, path in console_routes():
        assert stranger.request(method, path).headers["Location"].startswith("/sign-in"), path


def test_the_cookie_is_out_of_reach_and_opens_no_api_route(stranger):
    answer = stranger.post("/sign-in", data={"token": token()})
    assert {"HttpOnly", "SameSite=lax"} <= set(answer.headers["Set-Cookie"].split("; "))
    assert stranger.get("/").status_code == 200
    assert stranger.get(STATUS).status_code == 401
    answer = stranger.post("https://testserver/sign-in", data={"token": token()})
    assert "Secure" in answer.headers["Set-Cookie"]


def test_every_form_refuses_a_post_that_is_not_from_its_own_page(console, conflict, trail):
    form = {"id": conflict, "reason": "forged", "token": token()}
    posts = [path for method, path in console_routes() if method == "POST"]
    for path in posts:
        for csrf in ({}, {"csrf": "0" * 64}, {"csrf": "я"}):
            assert console.post(path, data=form | csrf).status_code == 403, path
    for path in (*posts, "/sign-in"):
        for site in ("cross-site", "same-site"):
            headers = {"Sec-Fetch-Site": site}
            answer = console.post(path, data=form | {"csrf": console.csrf}, headers=headers)
            assert answer.status_code == 403, path
    assert trail() == []


def test_signing_out_ends_the_visit_even_for_a_copy_of_its_cookie(console, stranger):
    copy = console.cookies["talent_sync_session"]

    assert "You are signed out" in console.submit("/sign-out").text
    assert console.get("/audit").url.path == "/sign-in"

    console.post("/sign-in", data={"token": token()})
    assert console.get("/audit").url.path == "/audit"
    for cookie in (copy, token()):
        stranger.cookies.set("talent_sync_session", cookie)
        assert stranger.get("/audit").status_code == 303


@pytest.mark.parametrize(
    "place", ["//other.example", "/\\other.example", "https://other.example", "/\t/x"]
)
def test_signing_in_leads_to_no_other_site(stranger, place):
    answer = stranger.post("/sign-in", data={"token": token(), "next": place})
    assert answer.headers["Location"] == "/"


def test_the_cookie_of_another_console_on_the_same_host_does_not_hide_ours(console, stranger):
    ours = console.cookies["talent_sync_session"]
    both = f"talent_sync_session={ours}; talent_sync_session=other"
    assert stranger.get("/audit", headers={"Cookie": both}).status_code == 200
