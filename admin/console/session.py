"""Keeps operators' sessions fresh, and guards the console's pages and forms.

The token comes from a sign-on proxy with each request, or is kept in a session.
"""

import hmac
import time
from collections.abc import Callable
from dataclasses import replace
from threading import Lock
from typing import Annotated, TypeVar
from urllib.parse import urlencode
from uuid import UUID

from anyio import CapacityLimiter, to_thread
from fastapi import Form, Request, Response
from fastapi.concurrency import run_in_threadpool

from admin import provider, tokens
from admin.actions import audit
from admin.actions.audit import Actor
from admin.actions.refusals import NotFound, NotNow
from admin.api.guard import GuardedRoute, Router, bearer_token
from admin.console import browser
from admin.console.rendering import redirect, render_problem
from admin.permissions import Level, level_of
from db import console_sessions
from db.console_sessions import Session
from db.engine import transaction
from domain.events import NIL
from domain.wire.spelling import identifier_or_nil
from runtime.errors import Outage
from runtime.logs import log
from runtime.settings import Admin

COOKIE = "talent_sync_session"
RENEW_SECONDS = 120  # However long a token lasts, a withdrawn permission is noticed this soon.
IDLE_SECONDS = 86_400

Text = Annotated[str, Form()]
Result = TypeVar("Result")

_LOCK_SECONDS = 3 * provider.TIMEOUT
_provider_threads = CapacityLimiter(4)  # A renewal holds one of the pool's 15 connections.
_request_locks = [Lock() for _ in range(64)]  # Two submissions of one form take the same lock.


class PageRoute(GuardedRoute):
    """Guards a page: checks each form's origin and CSRF token, and sends a stranger to sign in."""

    async def identify(self, request: Request, needed: Level) -> tokens.Caller:
        """Identify the operator by the proxy's token, or else by the session cookie."""
        cookie = browser.cookie(request, COOKIE)
        if _has_bearer(request) or not cookie:
            return await tokens.identify(await bearer_token(request))
        session, is_due = await run_in_threadpool(_load, cookie)
        if session and needed < Level.READ:  # Signing out works even while the provider is away.
            return tokens.as_stored(session.access_token)
        if is_due:
            session = await ask_provider(_renew, await provider.Client.discovered(), cookie)
        if session is None:
            raise tokens.Unauthenticated("the session has ended")
        if session.refresh_token and _seconds_left(session) < -tokens.CLOCK_SKEW_SECONDS:
            raise Outage("the provider is away, so your session cannot be renewed. Try again soon")
        request.state.can_sign_out = True
        return await tokens.identify_session(session.access_token)

    async def admit(self, request: Request) -> None:
        # SameSite does not tell ports or sibling hosts apart. This header does.
        site = request.headers.get("Sec-Fetch-Site", "same-origin")
        if request.method == "POST" and site not in ("same-origin", "none"):
            raise tokens.Forbidden("the form was sent from another site")
        if request.method == "POST":  # Read it first, so that an error page can give it back.
            request.state.form = form = await request.form()
        try:
            await super().admit(request)
        except tokens.Unauthenticated:
            # Signing out goes on without a session here, since the provider may still have one.
            if level_of(self.endpoint) >= Level.READ or _has_bearer(request):
                raise
        if request.method == "POST" and hasattr(request.state, "caller"):
            given = str(form.get("csrf"))
            if not (given.isascii() and hmac.compare_digest(given, browser.csrf_token(request))):
                raise tokens.Forbidden("the form is not from this sign-in: reload its page")
            key = identifier_or_nil(str(form.get("request")))
            if key != NIL:
                request.state.id = key

    def refuse(self, request: Request, error: Exception) -> Response:
        request.state.error = error
        # Do not send a proxy's user to sign in: the proxy would only send the same token again.
        if not isinstance(error, tokens.Unauthenticated) or _has_bearer(request):
            return render_problem(request, error)
        wanted = request.url.path + (f"?{request.url.query}" if request.url.query else "")
        is_get = request.method == "GET"
        query = f"?{urlencode({'next': wanted})}" if is_get and wanted != "/" else ""
        # A script's request cannot follow a redirect to another site.
        is_visit = is_get and request.headers.get("Sec-Fetch-Mode", "navigate") == "navigate"
        if is_visit and Admin.load().oidc_client_id:
            return redirect(f"/sign-in/provider{query}")
        return redirect(f"/sign-in{query}", "Sign in again." if COOKIE in request.cookies else None)


def _has_bearer(request: Request) -> bool:
    return request.headers.get("Authorization", "").lower().startswith("bearer ")


async def ask_provider(call: Callable[..., Result], *arguments: object) -> Result:
    """Run a call that waits for the provider, in threads that the probes and pages do not need."""
    return await to_thread.run_sync(call, *arguments, limiter=_provider_threads)


def begin(session: Session) -> str:
    """Store a new session, and return its cookie."""
    with transaction() as connection:
        return console_sessions.begin(connection, session, *_schedule(session))


def end(cookie: str) -> Session | None:
    """Delete a session, after any renewal that is under way, and return its last tokens."""
    with transaction(lock_seconds=_LOCK_SECONDS) as connection:
        session, _ = console_sessions.load(connection, cookie, lock=True)
        console_sessions.end(connection, cookie)
    return session


def _load(cookie: str) -> tuple[Session | None, bool]:
    with transaction() as connection:
        return console_sessions.load(connection, cookie)


def _renew(client: provider.Client, cookie: str) -> Session | None:
    """Get new tokens for a session, or end it if the provider declines. In an outage, keep the old.

    The row stays locked meanwhile, because a provider may accept each refresh token only once.
    """
    with transaction(lock_seconds=_LOCK_SECONDS) as connection:
        session, is_due = console_sessions.load(connection, cookie, lock=True)
        if session is None or not is_due:
            return session
        try:
            answer = client.renew(session.refresh_token)
            # Keep the first ID token. A later one may lack the nonce for which the API refuses it.
            refresh_token = answer.get("refresh_token") or session.refresh_token
            session = Session(answer["access_token"], session.id_token, refresh_token)
            console_sessions.save(connection, cookie, session, *_schedule(session))
        except Outage as outage:
            log.warning("session not renewed", cause=str(outage))
            console_sessions.save(connection, cookie, session, IDLE_SECONDS, provider.RETRY_AFTER)
        except (provider.Declined, tokens.Unauthenticated) as refusal:
            log.info("session ended", cause=str(refusal))
            console_sessions.end(connection, cookie)
            return None
        return session


def _schedule(session: Session) -> tuple[float, float]:
    """Return how many seconds to keep a session, and after how many to renew its tokens."""
    left = _seconds_left(session)
    keep_for = IDLE_SECONDS if session.refresh_token else left + tokens.CLOCK_SKEW_SECONDS
    return keep_for, min(RENEW_SECONDS, left / 2)


def _seconds_left(session: Session) -> float:
    return tokens.as_stored(session.access_token).expires_at - time.time()


def run_once(actor: Actor, act: Callable[[], str | None], otherwise: str) -> Response:
    """Run a form's action once, however often the form is sent, and redirect to its audit entry.

    `act` returns a notice for the operator. If it leaves no audit entry, redirect to `otherwise`.
    """
    notice = None
    with _request_locks[actor.request_id.int % len(_request_locks)]:
        if audit.entry_of(actor) is None:
            try:
                notice = act()
            except (NotFound, NotNow) as refusal:
                if audit.entry_of(actor) is None:
                    raise
                # Either the action did a part of its work, or another `api` got the first click.
                if isinstance(refusal, NotNow):
                    notice = f"It stopped before the end: {refusal}."
    entry = audit.entry_of(actor)
    return redirect(f"/audit/{entry.id}" if entry else otherwise, notice)


def revealed_to(request: Request, actor: Actor, shown: UUID | None, reveal: object) -> Actor | None:
    """Return the operator as the maker of the request that `shown` names, if they may still `reveal`."""
    may_reveal = request.state.caller.level >= level_of(reveal)
    return replace(actor, request_id=shown) if shown and may_reveal else None


def operator_router() -> Router:
    return Router(route_class=PageRoute, include_in_schema=False)
