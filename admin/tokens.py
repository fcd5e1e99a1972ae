"""Verifies and issues the JWTs that identify callers of the API and the console."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jwt

from admin import provider
from admin.actions.refusals import Invalid, checked_text
from admin.permissions import PERMISSIONS, Level
from runtime.errors import Failure, WrongCall
from runtime.settings import PREFIX, Admin

SCOPE = "Platform"
CLOCK_SKEW_SECONDS = 60
NONCE_PREFIX = "talent-sync-"  # Marks the ID tokens of the console's own sign-ins.

_SHARED = ["HS256"]
_ASYMMETRIC = [kind + bits for kind in ("RS", "PS", "ES") for bits in ("256", "384", "512")]
_ASYMMETRIC.append("EdDSA")
_CLIENT_CLAIMS = ("client_id", "azp", "appid")  # As used by Duende, Keycloak and Entra.
_PROBLEMS: dict[type[Exception], str] = {
    jwt.ExpiredSignatureError: "has expired",
    jwt.ImmatureSignatureError: "is not valid yet: its nbf is over a minute ahead of this clock",
    jwt.InvalidIssuerError: "is from another issuer: its iss is not OIDC_ISSUER or JWT_ISSUER",
    jwt.InvalidSignatureError: "has a wrong signature",
    jwt.InvalidAlgorithmError: "has a signature whose algorithm no configured secret or key verifies",
    jwt.PyJWKClientError: "has a signature whose key (kid) the issuer does not publish",
}


class Unauthenticated(Failure):
    """Raised when there is no token, or it cannot be trusted."""


class Forbidden(Failure):
    """Raised when a valid token does not allow the request."""


@dataclass(frozen=True)
class Caller:
    subject: str
    name: str  # For people to read. It can change, and it may be personal data.
    level: Level
    expires_at: float


async def identify(token: str | None, needed: Level = Level.READ) -> Caller:
    """Verify a token, and return its caller. Below READ, a service's token may name only its client."""
    claims = await _verified_claims(token, Admin.load().jwt_audience)
    # Signing out puts the ID token in a URL, and so in the browser's history and the provider's log.
    if str(claims.get("nonce")).startswith(NONCE_PREFIX):
        raise Unauthenticated("the token belongs to a console session, and serves nowhere else")
    return _caller(claims, "sub", *(_CLIENT_CLAIMS if needed < Level.READ else ()))


async def identify_session(access_token: str) -> Caller:
    """Verify the token of a console session, and return its caller."""
    return _caller(await _verified_claims(access_token, Admin.load().jwt_audience), "sub")


def as_stored(token: str) -> Caller:
    """Return the caller of a token that a session holds, without checking that it is still valid."""
    try:
        return _caller(jwt.decode(token, options={"verify_signature": False}), "sub")
    except (jwt.PyJWTError, KeyError, ValueError, TypeError):
        raise Unauthenticated("the token is not a well-formed JWT") from None


async def check_id_token(token: str | None, nonce: str) -> None:
    """Raise Unauthenticated unless the provider made this ID token for us, and for this sign-in."""
    settings = Admin.load()
    try:
        claims = await _verified_claims(token, str(settings.oidc_client_id))
    except Unauthenticated as error:
        raise Unauthenticated(f"the provider's ID token is refused, since {error}") from None
    if (claims.get("iss"), claims.get("nonce")) != (settings.oidc_issuer, nonce):
        raise Unauthenticated("the provider's ID token is from another sign-in")


def require(caller: Caller, needed: Level) -> None:
    """Raise Forbidden, which names the missing permission, unless the caller has this level."""
    if caller.level >= needed:
        return
    settings = Admin.load()
    enough = " or ".join(name for level, name in PERMISSIONS.items() if level >= needed)
    if caller.level in PERMISSIONS:
        raise Forbidden(f"this needs {enough}, and you have {PERMISSIONS[caller.level]}")
    raise Forbidden(
        f"the token needs {enough} in its claim {settings.jwt_permissions_claim}, "
        f"and {SCOPE} in its claim {settings.jwt_scope_claim}"
    )


def issue(settings: Admin, subject: str, hours: int, name: str | None = None) -> str:
    """Create an operator's token, signed with JWT_SECRET."""
    if not settings.jwt_secret:
        raise WrongCall(f"{PREFIX}JWT_SECRET is not set: put it in the environment or in .env")
    claims: dict[str, Any] = {
        settings.jwt_actor_claim: name or subject,
        "sub": subject,
        "aud": settings.jwt_audience,
        "exp": int(time.time()) + hours * 3_600,
        settings.jwt_scope_claim: SCOPE,
    }
    shared = [SCOPE] if settings.jwt_scope_claim == settings.jwt_permissions_claim else []
    claims[settings.jwt_permissions_claim] = [PERMISSIONS[Level.MANAGE], *shared]
    if settings.jwt_issuer:
        claims["iss"] = settings.jwt_issuer
    return jwt.encode(claims, settings.jwt_secret, _SHARED[0])


async def _verified_claims(token: str | None, audience: str) -> dict[str, Any]:
    """Return the token's claims, or raise Unauthenticated with the check that failed."""
    if not token:
        raise Unauthenticated("no token was given")
    try:
        key, algorithms, issuer = await _verifying_key(token)
        return jwt.decode(
            token,
            key,
            algorithms,
            audience=audience,
            issuer=issuer,
            leeway=CLOCK_SKEW_SECONDS,
            options={"require": ["exp", "aud"], "verify_iat": False, "verify_sub": False},
        )
    except jwt.InvalidAudienceError:
        problem = f"is for another audience: its aud does not hold {audience}"
    except jwt.MissingRequiredClaimError as error:
        problem = f"has no {error.claim} claim"
    except (jwt.PyJWTError, ValueError, TypeError, OverflowError, RecursionError) as error:
        problem = _PROBLEMS.get(type(error), "is not a well-formed JWT")
    raise Unauthenticated(f"the token {problem}")


def _caller(claims: Mapping[str, Any], *subject_claims: str) -> Caller:
    """Return the caller whose subject is the first of these claims that the token has."""
    settings = Admin.load()
    claim = next((each for each in subject_claims if each in claims), "sub")
    try:
        subject = _text_at(claims, claim)
    except Invalid as error:
        raise Unauthenticated(f"the token's {error}") from None
    if subject is None:
        raise Unauthenticated(f"the token has no {claim} claim")
    try:
        name = _text_at(claims, settings.jwt_actor_claim) or subject
    except Invalid:
        name = subject
    in_scope = SCOPE in _values_at(claims, settings.jwt_scope_claim)
    granted = _values_at(claims, settings.jwt_permissions_claim) if in_scope else []
    levels = [level for level, permission in PERMISSIONS.items() if permission in granted]
    return Caller(subject, name, max(levels, default=Level.TOKEN), int(claims["exp"]))


def _text_at(claims: object, path: str) -> str | None:
    given = _claim_at(claims, path)
    return checked_text(given, path) if isinstance(given, str) else None


def _values_at(claims: object, path: str) -> list[object]:
    """Return a claim's values. Some providers write a list of one as its only member."""
    given = _claim_at(claims, path)
    return given if isinstance(given, list) else [given]


def _claim_at(claims: object, path: str) -> object:
    """Look up a claim by a dotted path. A claim's own name may hold dots too, as a URL does."""
    if not isinstance(claims, dict):
        return None
    if path in claims:
        return claims[path]
    outer = max((name for name in claims if path.startswith(f"{name}.")), key=len, default=None)
    return outer and _claim_at(claims[outer], path.removeprefix(f"{outer}."))


async def _verifying_key(token: str) -> tuple[Any, list[str], str | None]:
    """Return the key that verifies the token, the only algorithms allowed with it, and its issuer.

    A public key must never serve as an HMAC secret, because anyone could then sign a token.
    """
    settings, header = Admin.load(), jwt.get_unverified_header(token)
    issuers = provider.issuers(settings)
    if issuers and header.get("alg") in _ASYMMETRIC:
        named = jwt.decode(token, options={"verify_signature": False}).get("iss")
        if not isinstance(named, str) or named not in issuers:
            raise jwt.InvalidIssuerError
        published = await issuers[named].published(header.get("kid"))
        key = published.key(header.get("kid"))
        if key is None:
            raise jwt.PyJWKClientError
        return key, _ASYMMETRIC, named
    if settings.jwt_secret:
        return settings.jwt_secret, _SHARED, settings.jwt_issuer
    if issuers:
        raise jwt.InvalidAlgorithmError
    raise Unauthenticated(
        "no token can be verified until OIDC_ISSUER, JWKS_URL or JWT_SECRET is set"
    )
