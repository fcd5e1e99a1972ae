"""Signing in at a provider, renewing and signing out, also while the provider misbehaves."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qsl, urlsplit

import pytest
from fastapi.testclient import TestClient

from admin import provider as product
from admin.actions import doctor
from admin.actions.audit import os_user
from runtime.errors import WrongCall
from runtime.settings import Admin
from tests.integration.common import hidden_field
from tests.support import builders as b
from tests.support import stored
from tests.support.credentials import OPERATOR, bearer, token
from tests.support.provider import CLIENT, CLIENT_SECRET, running_provider
from tests.support.waiting import wait_for

STATUS, CALLBACK = "/api/v1/status", "/sign-in/callback"
FAULTS = [
    (500, {}),
    (404, b""),
    (200, b"<html>"),
    (200, b"\xff\xfe"),
    (200, []),
    (200, {"keys": []}),
    (200, {"keys": [1, {"kty": "RSA", "n": 1, "e": 1}]}),
]


@pytest.fixture
def provider(stranger, setting):
    with running_provider() as server:
        setting("OIDC_ISSUER", server.issuer)
        setting("OIDC_CLIENT_ID", CLIENT)
        setting("OIDC_CLIENT_SECRET", CLIENT_SECRET)
        yield server


def begin(client, provider, page="/audit?who=a"):
    away = client.get(client.get(page).headers["Location"])
    return provider.approve(away.headers["Location"])


def sign_in(client, provider):
    return client.get(CALLBACK, params=begin(client, provider))


def csrf(page):
    return {"csrf": hidden_field("csrf", page.text)}


def pass_two_minutes(database):
    stored.age(database, "renewals of sessions", by="2 minutes")


def log_lines(capsys):
    return [json.loads(line) for line in capsys.readouterr().err.splitlines()]


def test_two_tabs_sign_in_at_once_and_each_returns_to_its_page(stranger, provider, database):
    provider.claims = {"preferred_username": "<i>olga</i>"}
    pages = ["/audit?who=a", "/conflicts"]
    returns = [begin(stranger, provider, page) for page in pages]

    assert [stranger.get(CALLBACK, params=each).headers["Location"] for each in returns] == pages
    assert "&lt;i&gt;olga&lt;/i&gt;" in stranger.get("/").text
    kept = str(stored.console_sessions(database)) + str(stranger.cookies)
    assert not any(secret in kept for secret in ("eyJ", *provider.refresh_tokens))


def test_a_sign_in_ends_only_in_the_browser_that_began_it_and_only_once(stranger, provider):
    other = TestClient(stranger.app, follow_redirects=False)
    begin(other, provider)
    query = begin(stranger, provider)

    assert other.get(CALLBACK, params=query).status_code == 401
    assert stranger.get(CALLBACK, params=query | {"state": "я"}).status_code == 401
    assert [stranger.get(CALLBACK, params=query).status_code for _ in range(2)] == [303, 401]


@pytest.mark.parametrize("claims", [{"nonce": "other"}, {"aud": "other"}, {"iss": "other"}])
def test_an_id_token_for_something_else_signs_nobody_in(stranger, provider, claims):
    provider.id_claims = claims
    answer = sign_in(stranger, provider)
    assert (answer.status_code, "ID token" in answer.text) == (401, True)
    assert "talent_sync_session" not in stranger.cookies


def test_a_failed_sign_in_names_its_cause_and_does_not_loop(stranger, provider, setting):
    denied = stranger.get(CALLBACK, params=begin(stranger, provider) | {"error": "access_denied"})
    assert (denied.status_code, "access_denied" in denied.text) == (401, True)
    provider.claims = {"aud": "account"}
    assert "aud does not hold talent-sync" in sign_in(stranger, provider).text
    setting("OIDC_CLIENT_SECRET", "stale")
    answer = sign_in(stranger, provider)
    assert (answer.status_code, "invalid_client" in answer.text) == (503, True)


def test_a_script_or_a_form_is_not_redirected_to_another_site(stranger, provider):
    assert stranger.get("/", headers={"Sec-Fetch-Mode": "cors"}).headers["Location"] == "/sign-in"
    assert stranger.post("/search").headers["Location"] == "/sign-in"


def test_a_pasted_token_and_a_proxys_work_beside_the_provider(stranger, provider):
    assert stranger.get("/", headers=provider.bearer()).status_code == 200
    for pasted in (token(), provider.token()):
        stranger.post("/sign-in", data={"token": pasted})
        signed_out = stranger.post("/sign-out", data=csrf(stranger.get("/")))
        assert signed_out.headers["Location"] == "/sign-in"


def test_a_withdrawn_permission_is_lost_in_two_minutes_of_an_hours_token(
    stranger, provider, database
):
    sign_in(stranger, provider)
    provider.claims = {"permissions": None}
    assert stranger.get("/audit").status_code == 200

    pass_two_minutes(database)
    refused = stranger.get("/audit")

    assert (refused.status_code, "Sign out" in refused.text) == (403, True)


def test_a_session_ends_when_the_provider_has_ended_it(stranger, provider, database):
    sign_in(stranger, provider)
    provider.refresh_tokens.clear()
    pass_two_minutes(database)

    assert stranger.get("/").headers["Location"] == "/sign-in/provider"
    assert stored.console_sessions(database) == []


def test_requests_at_once_renew_a_session_once(stranger, provider, database):
    sign_in(stranger, provider)
    for renewals in (1, 2):
        pass_two_minutes(database)
        with ThreadPoolExecutor(8) as pool:
            assert set(pool.map(lambda _: stranger.get("/audit").status_code, range(8))) == {200}
        assert provider.asked.count("token") == 1 + renewals


def test_a_session_outlasts_an_outage_but_its_token_does_not(
    stranger, provider, database, time_machine
):
    sign_in(stranger, provider)
    provider.fault = (502, b"")
    pass_two_minutes(database)
    assert stranger.get("/audit").status_code == 200

    time_machine.move_to(time.time() + 7_200)
    assert stranger.get("/audit").status_code == 503

    provider.fault = None
    pass_two_minutes(database)
    assert stranger.get("/audit").status_code == 200


@pytest.mark.parametrize("fault", [None, (503, b"")])
def test_signing_out_ends_the_session_here_and_at_the_provider(
    stranger, provider, database, time_machine, fault
):
    sign_in(stranger, provider)
    form = csrf(stranger.get("/"))
    provider.fault = fault
    time_machine.move_to(time.time() + 7_200)

    url = stranger.post("/sign-out", data=form).headers["Location"]

    assert url.startswith(f"{provider.issuer}/end_session?id_token_hint=eyJ")
    assert dict(parse_qsl(urlsplit(url).query))["post_logout_redirect_uri"].endswith("/sign-in")
    assert stored.console_sessions(database) == []
    assert bool(provider.refresh_tokens) == bool(fault)


@pytest.mark.parametrize("is_renewed", [False, True])
def test_the_id_token_in_the_address_for_signing_out_opens_nothing(
    stranger, provider, database, setting, is_renewed
):
    provider.client = "talent-sync"  # As in our realm, the client is the API's audience too.
    setting("OIDC_CLIENT_ID", provider.client)
    sign_in(stranger, provider)
    if is_renewed:
        pass_two_minutes(database)
    url = stranger.post("/sign-out", data=csrf(stranger.get("/"))).headers["Location"]
    hint = dict(parse_qsl(urlsplit(url).query))["id_token_hint"]

    headers = {"Authorization": f"Bearer {hint}"}
    assert stranger.get(STATUS, headers=headers).status_code == 401
    assert stranger.get("/", headers=headers).status_code == 401
    assert stranger.post("/sign-in", data={"token": hint}).status_code == 401
    assert stranger.get(STATUS, headers=provider.bearer(nonce="a proxy's")).status_code == 200


def test_an_access_token_may_repeat_the_nonce_as_older_keycloaks_does(stranger, provider):
    query = begin(stranger, provider)
    provider.claims = {"nonce": provider.codes[query["code"]]["nonce"]}
    stranger.get(CALLBACK, params=query)
    assert stranger.get("/audit").status_code == 200


def test_the_secret_goes_in_the_body_if_the_provider_takes_it_only_there(
    stranger, provider, database
):
    provider.method = "client_secret_post"
    assert sign_in(stranger, provider).status_code == 303
    pass_two_minutes(database)
    stranger.post("/sign-out", data=csrf(stranger.get("/")))
    assert (provider.asked.count("token"), provider.refresh_tokens) == (2, set())


def test_a_provider_with_one_key_need_not_name_it_in_its_tokens(stranger, provider):
    provider.kid = None
    assert sign_in(stranger, provider).status_code == 303
    withdrawn = provider.bearer()
    provider.rotate_key()
    assert stranger.get(STATUS, headers=provider.bearer()).status_code == 200
    assert stranger.get(STATUS, headers=withdrawn).status_code == 401


def test_a_provider_that_limits_our_rate_ends_no_session(stranger, provider, database):
    sign_in(stranger, provider)
    provider.fault = (429, {"error": "too_many_requests"})
    pass_two_minutes(database)
    assert stranger.get("/audit").status_code == 200


def test_signing_out_reaches_the_provider_after_the_session_has_lapsed_here(
    stranger, provider, database
):
    sign_in(stranger, provider)
    form = csrf(stranger.get("/"))
    stored.expire_console_sessions(database)

    url = stranger.post("/sign-out", data=form).headers["Location"]

    assert url.startswith(f"{provider.issuer}/end_session?client_id={CLIENT}")


def test_only_the_issuers_own_keys_and_name_verify_a_token(stranger, provider, setting):
    def answer(headers):
        return stranger.get(STATUS, headers=headers).status_code

    setting("JWT_SECRET", "")
    with running_provider() as services:
        setting("JWKS_URL", f"{services.issuer}/keys")
        setting("JWT_ISSUER", services.issuer)
        assert [answer(provider.bearer()), answer(services.bearer())] == [200, 200]
        services.kid = provider.kid
        for forged in (
            services.bearer(iss=provider.issuer),
            provider.bearer(iss=provider.issuer[:-1]),
            provider.bearer(iss=None),
            bearer(headers={"kid": provider.kid}, iss=provider.issuer),
            bearer(None, "none", {"kid": provider.kid}, iss=provider.issuer),
        ):
            assert answer(forged) == 401


def test_keys_without_an_issuer_are_a_wrong_setting(setting):
    setting("JWKS_URL", "https://keys.example")
    with pytest.raises(WrongCall, match="JWT_ISSUER"):
        Admin.load()


@pytest.mark.parametrize("name", ["OIDC_ISSUER", "JWKS_URL"])
def test_keys_come_unencrypted_only_from_loopback_unless_that_is_allowed(
    stranger, provider, setting, monkeypatch, name
):
    monkeypatch.setenv("no_proxy", "*")
    # The same server, by an address that is not loopback.
    url = provider.issuer.replace("127.0.0.1", "0.0.0.0")
    if name == "OIDC_ISSUER":
        provider.issuer = url
    setting(name, url + "/keys" * (name == "JWKS_URL"))
    with pytest.raises(WrongCall, match=f"{name} is wrong.*OIDC_ALLOW_HTTP"):
        Admin.load()

    setting("OIDC_ALLOW_HTTP", "true")
    assert stranger.get(STATUS, headers=provider.bearer()).status_code == 200


def test_keys_are_not_fetched_from_an_unencrypted_address_that_the_provider_names(
    provider, monkeypatch
):
    monkeypatch.setenv("no_proxy", "*")
    keys = f"{provider.issuer}/keys".replace("127.0.0.1", "0.0.0.0")
    provider.fault = (200, {"issuer": provider.issuer, "jwks_uri": keys})

    assert "OIDC_ALLOW_HTTP" in sign_in_findings()
    assert "keys" not in provider.asked


def test_a_new_key_serves_at_once_and_the_withdrawn_one_stops(stranger, provider):
    old = provider.bearer()
    assert stranger.get(STATUS, headers=old).status_code == 200
    provider.rotate_key()
    assert stranger.get(STATUS, headers=provider.bearer()).status_code == 200
    assert stranger.get(STATUS, headers=old).status_code == 401


def test_the_last_good_keys_serve_while_the_provider_is_away(
    stranger, provider, monkeypatch, capsys
):
    monkeypatch.setattr(product, "KEYS_FRESH_FOR", 0)
    assert stranger.get(STATUS, headers=provider.bearer()).status_code == 200
    provider.fault = (500, {})

    def has_failed_to_fetch():
        assert stranger.get(STATUS, headers=provider.bearer()).status_code == 200
        return "keys not fetched" in capsys.readouterr().err

    wait_for(has_failed_to_fetch)
    assert stranger.get(STATUS, headers=provider.bearer()).status_code == 200


@pytest.mark.parametrize("fault", FAULTS)
def test_keys_that_never_came_are_an_outage_that_doctor_names(stranger, provider, setting, fault):
    setting("OIDC_CLIENT_ID", "")
    setting("OIDC_ISSUER", "")
    setting("JWKS_URL", f"{provider.issuer}/keys")
    setting("JWT_ISSUER", provider.issuer)
    provider.fault = fault

    answer = stranger.get(STATUS, headers=provider.bearer())

    assert (answer.status_code, "JWKS_URL" in answer.json()["detail"]) == (503, True)
    assert "JWKS_URL" in sign_in_findings()


def sign_in_findings():
    return " ".join(
        each.says for each in doctor.examine() if each.subject == "sign-in" and each.mend
    )


def test_doctor_tries_the_issuers_name_and_the_clients_secret(provider, setting):
    assert sign_in_findings() == ""
    setting("OIDC_CLIENT_SECRET", "stale")
    assert "invalid_client" in sign_in_findings()
    setting("OIDC_ISSUER", f"{provider.issuer}/")
    assert sign_in_findings().endswith(f"is not the provider's name: {provider.issuer}")


def test_probes_answer_while_more_requests_than_threads_wait_for_the_provider(
    stranger, provider, monkeypatch
):
    monkeypatch.setattr(product, "TIMEOUT", 60)
    provider.answering.clear()
    with ThreadPoolExecutor(50) as pool:
        waiting = [pool.submit(stranger.get, STATUS, headers=provider.bearer()) for _ in range(50)]
        wait_for(lambda: provider.asked and all(each.running() for each in waiting))

        assert [stranger.get(each).status_code for each in ("/healthz", "/metrics")] == [200, 200]

        assert not any(each.done() for each in waiting)
        provider.answering.set()
        assert {each.result().status_code for each in waiting} == {200}
    assert provider.asked == ["openid-configuration", "keys"]


def test_the_trail_keeps_the_name_and_the_subject(api, cli, conflict, setting):
    def reveal(headers):
        api.post(f"/dead-letters/{conflict}/reveal", json={"reason": "to see"}, headers=headers)

    setting("OPERATOR", "Ольга")
    for name in ("olga", None, "\0"):
        reveal(bearer(preferred_username=name))
    setting("JWT_ACTOR_CLAIM", "profile.upn")
    reveal(bearer(profile={"upn": "olga@pin.example"}))
    reveal({"Authorization": f"Bearer {cli('token').out.strip()}"})
    cli("dlq", "reveal", conflict, "--reason", "to see")

    oldest_first = reversed(api.get("/audit").json()["items"])
    assert [(each["actor"], each["subject"]) for each in oldest_first] == [
        ("olga", OPERATOR),
        (OPERATOR, OPERATOR),
        (OPERATOR, OPERATOR),
        ("olga@pin.example", OPERATOR),
        (f"Ольга ({os_user()})", os_user()),
        (f"Ольга ({os_user()})", None),
    ]


def test_each_request_refusal_and_action_is_one_line_with_nothing_personal(
    stranger, provider, conflict, capsys
):
    private = "79170000042"
    provider.claims = {"preferred_username": private}
    capsys.readouterr()
    query = begin(stranger, provider, f"/audit?who={private}")
    stranger.get(CALLBACK, params=query)
    stranger.get(f"/{private}")
    reveal = f"/api/v1/aggregates/User/{b.USER}/reveal"
    reader = provider.bearer(permissions="identity.sync.read", sub=f"{private}@pin.example")
    stranger.post("/api/v1/aggregates/search", json={"query": private}, headers=reader)
    stranger.post(reveal, json={"reason": private}, headers=reader)
    stranger.post(reveal, json={private: 1}, headers=provider.bearer())
    stranger.post(reveal, json={"reason": private}, headers=provider.bearer())

    lines = log_lines(capsys)

    route = "/api/v1/aggregates/{aggregate_type}/{id}/reveal"
    assert [(each["event"], each.get("route"), each.get("status")) for each in lines] == [
        ("request refused", "/audit", 303),
        ("request", "/sign-in/provider", 303),
        ("request", CALLBACK, 303),
        ("request refused", None, 404),
        ("request", "/api/v1/aggregates/search", 200),
        ("request refused", route, 403),
        ("request refused", route, 422),
        ("action audited", None, None),
        ("request", route, 200),
    ]
    assert "identity.sync.care" in lines[5]["cause"]
    assert {(each["subject"], each["request_id"]) for each in lines[-2:]} == {
        (OPERATOR, lines[-1]["request_id"])
    }
    assert not any(secret in str(lines) for secret in (private, "eyJ", *query.values()))
