"""Tokens in the shapes that company sign-on servers give them."""

import time

import pytest

from tests.integration.common import hidden_field
from tests.support.credentials import OPERATOR, bearer

STATUS, NEWS = "/api/v1/status", "/api/v1/news/signatures"
MANAGE, CLIENT = "identity.users.manage", "6e74172b-be56-4843-9ff4-e66a39bb12e3"
WITHOUT_USUAL_CLAIMS = {"permissions": None, "scope_type": None}

PROVIDERS = {
    "Keycloak": (
        {"JWT_PERMISSIONS_CLAIM": "resource_access.pin.sync.roles"},
        {
            "aud": ["account", "talent-sync"],
            "permissions": None,
            "resource_access": {"pin": {}, "pin.sync": {"roles": ["view", MANAGE]}},
        },
    ),
    "Duende": ({}, {"permissions": MANAGE}),
    "Entra": (
        {"JWT_AUDIENCE": CLIENT, "JWT_PERMISSIONS_CLAIM": "roles", "JWT_SCOPE_CLAIM": "roles"},
        WITHOUT_USUAL_CLAIMS | {"aud": CLIENT, "roles": [MANAGE, "Platform"]},
    ),
    "a claim named by a URL": (
        {"JWT_SCOPE_CLAIM": "https://pin.example/claims.scope"},
        {"scope_type": None, "https://pin.example/claims": {"scope": "Platform"}},
    ),
}


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_providers_token_opens_the_api_and_so_does_our_own(stranger, setting, cli, provider):
    settings, claims = PROVIDERS[provider]
    for name, value in settings.items():
        setting(name, value)

    assert stranger.get(STATUS, headers=bearer(**claims)).status_code == 200
    own = {"Authorization": f"Bearer {cli('token').out.strip()}"}
    assert stranger.get(STATUS, headers=own).status_code == 200
    if settings:  # The usual claims then count for nothing.
        assert stranger.get(STATUS, headers=bearer()).status_code in (401, 403)


def test_clocks_may_differ_by_a_minute(stranger):
    def answer(**offsets):
        times = {name: int(time.time()) + offset for name, offset in offsets.items()}
        return stranger.get(STATUS, headers=bearer(**times)).status_code

    assert answer(nbf=30, iat=30) == answer(exp=-30) == 200
    assert answer(nbf=120) == answer(exp=-120) == 401


def test_a_services_token_opens_the_news_route_and_no_other(stranger):
    service = bearer(sub=None, client_id="feed")
    assert stranger.post(NEWS, json={"posts": []}, headers=service).status_code == 200
    assert stranger.get(STATUS, headers=service).status_code == 401
    assert stranger.post(NEWS, json={"posts": []}, headers=bearer(sub=None)).status_code == 401


@pytest.mark.parametrize(
    ("changes", "says"),
    [
        ({"exp": 1}, "has expired"),
        ({"exp": None}, "no exp claim"),
        ({"nbf": 2**40}, "nbf"),
        ({"aud": "another"}, "audience"),
        ({"aud": None}, "no aud claim"),
        ({"sub": None}, "no sub claim"),
        ({"iss": "another"}, "issuer"),
        ({"key": "another-secret-" * 3}, "wrong signature"),
        ({"algorithm": "HS512"}, "algorithm"),
    ],
)
def test_a_401_says_which_check_failed(stranger, setting, changes, says):
    setting("JWT_ISSUER", "pin")
    answer = stranger.get(STATUS, headers=bearer(**{"iss": "pin"} | changes))
    assert (answer.status_code, says in answer.json()["detail"]) == (401, True)


def test_the_console_takes_a_bearer_token_from_a_proxy(stranger, conflict, trail):
    path = f"/dead-letters/{conflict}"
    csrf = hidden_field("csrf", stranger.get(path, headers=bearer()).text)

    assert stranger.get("/", headers=bearer(permissions=None)).status_code == 403
    assert stranger.post(path, data={"reason": "forged"}, headers=bearer()).status_code == 403
    stranger.post(path, data={"reason": "to see", "csrf": csrf}, headers=bearer(jti="renewed"))
    assert [(each["actor"], each["reason"]) for each in trail()] == [(OPERATOR, "to see")]
