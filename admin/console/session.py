"""Signing in with an admin token, which a cookie then keeps, and refusing posts from elsewhere."""

import hmac
import secrets
from typing import Annotated

from fastapi import APIRouter, Form, Request, Response
from fastapi.concurrency import run_in_threadpool

from admin import tokens
from admin.api.guard import GuardedRoute, bearer_token
from admin.api.problems import problem
from admin.console.rendering import BROWSER_COOKIE, redirect, render

COOKIE = "talent_sync_session"
LONGEST_TOKEN = 4_000  # A browser drops a longer cookie, and says nothing.


class OpenPage(GuardedRoute):
    async def admit(self, request: Request) -> None:
        # SameSite does not tell ports or sibling hosts apart. This header does.
        site = request.headers.get("Sec-Fetch-Site", "same-origin")
        if request.method == "POST" and site not in ("same-origin", "none"):
            raise tokens.Forbidden("the form was sent from another site")

    def refuse(self, request: Request, error: Exception) -> Response:
        found = problem(error)
        return render(request, "problem", found.status, problem=found)


class OperatorPage(OpenPage):
    async def admit(self, request: Request) -> None:
        token = await bearer_token(request) or request.cookies.get(COOKIE, "")
        request.state.caller = await run_in_threadpool(tokens.operator, token)
        # A proxy may renew its token between a page and its form, so the browser has a secret of its own.
        request.state.secret = request.cookies.get(BROWSER_COOKIE) or secrets.token_urlsafe()
        subject = request.state.caller.subject.encode()
        request.state.csrf = csrf = hmac.new(
            request.state.secret.encode(), subject, "sha256"
        ).hexdigest()
        await super().admit(request)
        if request.method == "POST":
            given = str((await request.form()).get("csrf"))
            if not (given.isascii() and hmac.compare_digest(given, csrf)):
                raise tokens.Forbidden("the form is not from this sign-in: reload its page")

    def refuse(self, request: Request, error: Exception) -> Response:
        if isinstance(error, tokens.Unauthenticated):
            return redirect("/sign-in", "Sign in again." if COOKIE in request.cookies else None)
        return super().refuse(request, error)


router = APIRouter(route_class=OpenPage, include_in_schema=False)


@router.get("/sign-in")
def sign_in_form(request: Request) -> Response:
    return render(request, "sign_in", error=None)


@router.post("/sign-in")
def sign_in(request: Request, token: Annotated[str, Form()] = "") -> Response:
    token = token.strip().removeprefix("Bearer ")
    try:
        tokens.operator(token)
        if len(token) > LONGEST_TOKEN:
            raise tokens.Forbidden("the token is too long for a cookie")
    except (tokens.Unauthenticated, tokens.Forbidden) as error:
        return render(request, "sign_in", problem(error).status, error=str(error))
    secure = "https" in (request.url.scheme, request.headers.get("X-Forwarded-Proto"))
    response = redirect("/")
    # Lax, so that an alert's link opens signed in. No GET changes anything.
    response.set_cookie(COOKIE, token, httponly=True, samesite="lax", secure=secure)
    return response
