"""Talks to the company's OpenID Connect provider: fetches its keys, and gets and renews tokens."""

import asyncio
import re
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import httpx2
import jwt
from authlib.common.urls import add_params_to_uri
from authlib.integrations.base_client import OAuthError
from authlib.integrations.httpx_client import OAuth2Client

from runtime.errors import Failure, Outage
from runtime.logs import log
from runtime.settings import NEEDS_TLS, Admin
from runtime.urls import is_exposed

TIMEOUT = 3  # Seconds, like the two below.
KEYS_FRESH_FOR = 300
RETRY_AFTER = 15

_certificates = cache(httpx2.create_ssl_context)  # The system's. They are slow to load.

# These errors of the token endpoint say nothing against the operator's session.
_NOT_THE_OPERATOR = (
    "invalid_client",
    "unauthorized_client",
    "server_error",
    "temporarily_unavailable",
)


class Declined(Failure):
    """Raised when the provider answers, and will not sign the operator in or renew the session."""

    def __init__(self, code: object) -> None:
        shown = code if re.fullmatch(r"[a-z_]{1,40}", str(code)) else "an error"
        super().__init__(f"the provider answered {shown}")


@dataclass(frozen=True)
class Published:
    """Holds an issuer's signing keys by id, and its discovery document if it has one."""

    keys: dict[str | None, Any]
    endpoints: dict[str, Any]

    def key(self, key_id: str | None) -> Any:
        """Return the key with this id, or None. A token need not name the issuer's only key."""
        if key_id is None and len(self.keys) == 1:
            return next(iter(self.keys.values()))
        return self.keys.get(key_id)


class Issuer:
    """Keeps the last good keys of one issuer.

    One background thread fetches them, and requests await it without a thread of their own. So a
    provider that hangs delays nothing else.
    """

    def __init__(self, name: str, jwks_url: str | None, discovers: bool) -> None:
        self.name, self._jwks_url, self._discovers = name, jwks_url, discovers
        self._thread = ThreadPoolExecutor(1, "keys")
        self._fetching: Future[None] | None = None
        self._last_good: Published | None = None
        self._outage: str | None = None
        self._due = self._started = 0.0

    def fetch(self) -> Published:
        """Ask the issuer now. Raise an Outage that names the setting behind a wrong answer."""
        endpoints = {}
        if self._discovers:
            url = f"{self.name.rstrip('/')}/.well-known/openid-configuration"
            endpoints = _document(url, "OIDC_ISSUER")
            if endpoints.get("issuer") != self.name:
                raise Outage(f"OIDC_ISSUER is not the provider's name: {endpoints.get('issuer')}")
        source = "JWKS_URL" if self._jwks_url else "OIDC_ISSUER's jwks_uri"
        document = _document(self._jwks_url or str(endpoints.get("jwks_uri")), source)
        with suppress(Exception):  # PyJWT raises errors of many kinds for a malformed key.
            signing_keys = {
                key.key_id: key.key
                for key in jwt.PyJWKSet.from_dict(document).keys
                if key.public_key_use != "enc" and key.key_type != "oct"
            }
            if signing_keys:
                return Published(signing_keys, endpoints)
        raise Outage(f"{source} has no signing key")

    def refresh(self) -> Future[None]:
        """Start to fetch the keys in the background, unless that is under way."""
        if self._fetching is None or self._fetching.done():
            # Anyone can send a token with an unknown key id, so fetches are a second apart.
            self._started = max(time.monotonic(), self._started + 1)
            self._fetching = self._thread.submit(self._keep_keys)
        return self._fetching

    async def published(self, key_id: str | None = None) -> Published:
        """Return the last good keys. First wait for new ones if they are old, or lack this key."""

        def can_serve() -> bool:
            return bool(self._last_good and (key_id is None or key_id in self._last_good.keys))

        if not can_serve() or time.monotonic() > self._due:
            fetching = asyncio.wrap_future(self.refresh())
            deadline = self._started + (0.5 if can_serve() else TIMEOUT + 1)
            done, _ = await asyncio.wait([fetching], timeout=max(0, deadline - time.monotonic()))
            if not can_serve() and (self._outage or not done):
                raise Outage(self._outage or "the provider does not answer")
        assert self._last_good
        return self._last_good

    def _keep_keys(self) -> None:
        time.sleep(max(0, self._started - time.monotonic()))
        try:
            self._last_good, self._outage = self.fetch(), None
        except Outage as outage:
            self._outage = str(outage)
            log.warning("keys not fetched", cause=self._outage, has_keys=bool(self._last_good))
        self._due = time.monotonic() + (RETRY_AFTER if self._outage else KEYS_FRESH_FOR)


@cache
def issuers(settings: Admin) -> dict[str, Issuer]:
    """Return the trusted issuers by name. Services may have another issuer than operators have."""
    urls: dict[str | None, str | None] = {settings.oidc_issuer: None}
    if settings.jwks_url:
        urls[settings.jwt_issuer or settings.oidc_issuer] = settings.jwks_url
    return {
        name: Issuer(name, url, discovers=name == settings.oidc_issuer)
        for name, url in urls.items()
        if name
    }


class Client:
    """Runs the authorization code flow with PKCE. A method that says "ask" waits for the provider."""

    def __init__(self, published: Published) -> None:
        self._endpoints = published.endpoints

    @classmethod
    async def discovered(cls) -> "Client":
        """Return a client for the endpoints that the provider last published."""
        settings = Admin.load()
        if not (settings.oidc_issuer and settings.oidc_client_id):
            raise Outage(
                "no provider signs operators in until OIDC_ISSUER and OIDC_CLIENT_ID are set"
            )
        return cls(await issuers(settings)[settings.oidc_issuer].published())

    def sign_in_url(self, callback: str, state: str, verifier: str, nonce: str) -> str:
        with self._calling("authorization_endpoint") as (client, url):
            return client.create_authorization_url(
                url, state, verifier, redirect_uri=callback, nonce=nonce
            )[0]

    def redeem(self, callback: str, code: str, verifier: str) -> dict[str, Any]:
        """Ask for the tokens that an authorization code stands for."""
        with self._calling("token_endpoint") as (client, url):
            answer = client.fetch_token(
                url, code=code, code_verifier=verifier, redirect_uri=callback
            )
            return _with_token(answer)

    def renew(self, refresh_token: str) -> dict[str, Any]:
        """Ask for new tokens, which hold the permissions that the operator has now."""
        with self._calling("token_endpoint") as (client, url):
            return _with_token(client.refresh_token(url, refresh_token))

    def revoke(self, refresh_token: str) -> None:
        """Ask the provider to forget a refresh token, if it can. Our only copy is deleted anyway."""
        with suppress(Outage), self._calling("revocation_endpoint") as (client, url):
            client.revoke_token(url, refresh_token, "refresh_token")

    def sign_out_url(self, id_token: str, back_to: str) -> str:
        """Return where the browser ends its session at the provider, and is then sent `back_to`.

        Without an ID token, the provider may ask the operator to confirm.
        """
        if not (url := self._endpoints.get("end_session_endpoint")):
            return back_to
        hint = {"id_token_hint": id_token} if id_token else {}
        asked = {"client_id": str(Admin.load().oidc_client_id), "post_logout_redirect_uri": back_to}
        return add_params_to_uri(url, hint | asked)

    @contextmanager
    def _calling(self, endpoint: str) -> Iterator[tuple[OAuth2Client, str]]:
        settings, source = Admin.current(), f"OIDC_ISSUER's {endpoint}"
        if not isinstance(url := self._endpoints.get(endpoint), str):
            raise Outage(f"{source} is missing")
        offered = str(self._endpoints.get("token_endpoint_auth_methods_supported"))
        method = None  # Authlib then sends any secret in the Authorization header.
        if settings.oidc_client_secret and "_post" in offered and "_basic" not in offered:
            method = "client_secret_post"
        client = OAuth2Client(
            settings.oidc_client_id,
            settings.oidc_client_secret,
            token_endpoint_auth_method=method,
            revocation_endpoint_auth_method=method,
            scope=settings.oidc_scopes,
            code_challenge_method="S256",
            timeout=TIMEOUT,
            verify=_certificates(),
            event_hooks={"response": [_raise_if_busy]},
        )
        try:
            with _reaching(source), client:
                _require_tls(source, url)
                yield client, url
        except OAuthError as error:
            if error.error in _NOT_THE_OPERATOR:
                problem = f"the provider does not serve OIDC_CLIENT_ID ({error.error})"
                raise Outage(problem) from None
            raise Declined(error.error) from None


def _raise_if_busy(answer: httpx2.Response) -> None:
    """Raise for a rate limit, whose `error` would otherwise be taken for the end of the session."""
    if answer.status_code == 429:
        answer.raise_for_status()


def _with_token(answer: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(answer.get("access_token"), str):
        raise Outage("the provider's answer has no access token")
    return answer


def _require_tls(source: str, url: object) -> None:
    if is_exposed(str(url)) and not Admin.load().oidc_allow_http:
        raise Outage(f"{source} leads to a wrong URL: {NEEDS_TLS}")


def _document(url: str, source: str) -> dict[str, Any]:
    client = httpx2.Client(timeout=TIMEOUT, follow_redirects=True, verify=_certificates())
    client.event_hooks["request"].append(lambda request: _require_tls(source, request.url))
    with _reaching(source), client:
        return {**client.get(url).raise_for_status().json()}


@contextmanager
def _reaching(source: str) -> Iterator[None]:
    """Raise any failure to get a JSON object from `source` as an Outage."""
    try:
        yield
    except httpx2.HTTPStatusError as error:
        raise Outage(f"{source} answers {error.response.status_code}") from None
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise Outage(f"{source} is unavailable: {str(error) or type(error).__name__}") from None
    except (ValueError, TypeError, RecursionError):
        raise Outage(f"{source} does not answer with a JSON object") from None
