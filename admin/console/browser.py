"""A secret that each browser keeps in a cookie. It vouches for forms, and seals searches in addresses.

It is not the token, since a proxy may renew that between a page and its form.
"""

import base64
import hmac
import secrets

from cryptography.fernet import Fernet, InvalidToken
from fastapi import Request, Response

COOKIE = "talent_sync_browser"


def csrf(request: Request) -> str:
    return _key(request, "form").hex()


def seal(request: Request, text: str) -> str:
    """A phone or an email then reaches neither the browser's history nor a proxy's log."""
    return _cipher(request).encrypt(text.encode()).decode()


def unseal(request: Request, sealed: str) -> str | None:
    """None in any other browser, and after signing out."""
    try:
        return _cipher(request).decrypt(sealed).decode()
    except (InvalidToken, ValueError):
        return None


def remember(request: Request, response: Response) -> None:
    if COOKIE not in request.cookies:
        set_cookie(request, response, COOKIE, _secret(request))


def set_cookie(request: Request, response: Response, name: str, value: str) -> None:
    secure = "https" in (request.url.scheme, request.headers.get("X-Forwarded-Proto"))
    # Lax, so that an alert's link opens signed in. No GET changes anything.
    response.set_cookie(name, value, httponly=True, samesite="lax", secure=secure)


def _secret(request: Request) -> str:
    if not hasattr(request.state, "secret"):
        request.state.secret = request.cookies.get(COOKIE) or secrets.token_urlsafe()
    return str(request.state.secret)


def _key(request: Request, purpose: str) -> bytes:
    about = f"{purpose} {request.state.caller.subject}"
    return hmac.digest(_secret(request).encode(), about.encode(), "sha256")


def _cipher(request: Request) -> Fernet:
    return Fernet(base64.urlsafe_b64encode(_key(request, "address")))
