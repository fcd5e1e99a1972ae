"""Who is calling: the JWTs that the API and the console take."""

import time
from dataclasses import dataclass
from functools import cache
from typing import Any

import jwt

from admin.actions.refusals import Invalid, checked_text
from runtime.errors import Failure, Outage, WrongCall
from runtime.settings import PREFIX, Admin

AUDIENCE = "talent-sync"
PERMISSION = "identity.users.manage"

_SHARED = ["HS256"]
_ASYMMETRIC = [
    "RS256",
    "RS384",
    "RS512",
    "PS256",
    "PS384",
    "PS512",
    "ES256",
    "ES384",
    "ES512",
    "EdDSA",
]


class Unauthenticated(Failure):
    """There is no token, or it cannot be trusted."""


class Forbidden(Failure):
    """The token is sound, and allows too little."""


@dataclass(frozen=True)
class Caller:
    subject: str
    is_operator: bool


def caller(token: str | None) -> Caller:
    settings = Admin.load()
    if not token:
        raise Unauthenticated("no token was given")
    try:
        claims = jwt.decode(
            token,
            *_key(token, settings),
            audience=AUDIENCE,
            issuer=settings.jwt_issuer,
            # A new token must not be refused because its issuer's clock is a little ahead.
            options={"require": ["sub", "exp", "aud"], "verify_iat": False},
        )
        subject = checked_text(claims["sub"], "sub")
    except jwt.PyJWKClientConnectionError:
        raise Outage("the keys at JWKS_URL are unavailable") from None
    except jwt.ExpiredSignatureError:
        raise Unauthenticated("the token has expired") from None
    except (jwt.PyJWTError, Invalid, ValueError, TypeError, OverflowError, RecursionError):
        subject = None
    if subject is None:
        raise Unauthenticated("the token is not valid")
    permissions = claims.get("permissions")
    permitted = isinstance(permissions, list) and PERMISSION in permissions
    return Caller(subject, permitted and claims.get("scope_type") == "Platform")


def operator(token: str | None) -> Caller:
    if not (found := caller(token)).is_operator:
        raise Forbidden(f"the token lacks {PERMISSION} at Platform scope")
    return found


def issue(settings: Admin, subject: str, hours: int) -> str:
    if not settings.jwt_secret:
        raise WrongCall(f"{PREFIX}JWT_SECRET is not set: put it in the environment or in .env")
    claims = {
        "sub": subject,
        "aud": AUDIENCE,
        "exp": int(time.time()) + hours * 3_600,
        "permissions": [PERMISSION],
        "scope_type": "Platform",
    }
    issuer = {"iss": settings.jwt_issuer} if settings.jwt_issuer else {}
    return jwt.encode(claims | issuer, settings.jwt_secret, _SHARED[0])


def _key(token: str, settings: Admin) -> tuple[Any, list[str]]:
    """The key, with the only algorithms that it may verify: a public key is never a secret."""
    if settings.jwks_url and jwt.get_unverified_header(token).get("alg") in _ASYMMETRIC:
        return _key_set(settings.jwks_url).get_signing_key_from_jwt(token).key, _ASYMMETRIC
    if settings.jwt_secret:
        return settings.jwt_secret, _SHARED
    if settings.jwks_url:
        raise jwt.InvalidAlgorithmError
    raise Unauthenticated("no token can be verified until JWT_SECRET or JWKS_URL is set")


@cache
def _key_set(url: str) -> jwt.PyJWKClient:
    return jwt.PyJWKClient(url, timeout=3)  # It keeps the keys for five minutes.
