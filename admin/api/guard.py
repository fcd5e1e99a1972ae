"""Checks each request's token before its body is read, and limits the size of the body."""

from collections.abc import Callable, Coroutine
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from starlette.types import Message

from admin import tokens
from admin.actions import audit
from admin.api import problems
from admin.permissions import Level, level_of, needs

BODY_LIMIT = 1024 * 1024

Endpoint = TypeVar("Endpoint", bound=Callable[..., Any])

_bearer = HTTPBearer(bearerFormat="JWT", auto_error=False)


class GuardedRoute(APIRoute):
    """Admits only callers who have the level that the route declares with `@needs`.

    A FastAPI dependency would run too late. FastAPI parses the body first, and would answer 422 to
    a caller who has no token.
    """

    async def admit(self, request: Request) -> None:
        """Identify the caller, or raise an error to refuse the request."""
        needed = level_of(self.endpoint)
        if needed > Level.OPEN:
            request.state.caller = await self.identify(request, needed)
            tokens.require(request.state.caller, needed)

    async def identify(self, request: Request, needed: Level) -> tokens.Caller:
        return await tokens.identify(await bearer_token(request), needed)

    def refuse(self, request: Request, error: Exception) -> Response:
        """Return the response for any error of this route."""
        return problems.respond(request, error)

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def guarded(request: Request) -> Response:
            request = _with_size_limit(request)
            try:
                await self.admit(request)
                response = await handle(request)
            except Exception as error:
                response = self.refuse(request, error)
            response.headers["Cache-Control"] = "no-store"
            return response

        return guarded


class Router(APIRouter):
    def view(self, path: str) -> Callable[[Endpoint], Endpoint]:
        """Declare a GET route that any reader may use. It must show no unmasked personal data."""
        return lambda endpoint: self.get(path)(needs(Level.READ)(endpoint))


def api_router(tag: str) -> Router:
    """Return a router under /api/v1 whose routes are guarded, and document their errors."""
    schema = {"schema": {"$ref": "#/components/schemas/Problem"}}
    failure = {"model": problems.Problem, "content": {problems.MEDIA_TYPE: schema}}
    return Router(
        prefix="/api/v1",
        tags=[tag],
        route_class=GuardedRoute,
        dependencies=[Depends(_bearer)],  # For the OpenAPI document.
        responses={"4XX": failure, "5XX": failure},
    )


def _actor(request: Request) -> audit.Actor:
    """Return who acts, and in which request. A console form brings its own id, so that it counts once."""
    caller = request.state.caller
    return audit.Actor(caller.name, request.state.id, caller.subject)


Actor = Annotated[audit.Actor, Depends(_actor)]


async def bearer_token(request: Request) -> str | None:
    given = await _bearer(request)
    return given.credentials if given else None


def _with_size_limit(request: Request) -> Request:
    """Refuse a body over BODY_LIMIT. Count the bytes, because Content-Length may be missing."""
    size = 0

    async def receive() -> Message:
        nonlocal size
        message = await request.receive()
        size += len(message.get("body", b""))
        if size > BODY_LIMIT:
            raise HTTPException(413, "the body is over the limit of 1 MiB")
        return message

    return Request(request.scope, receive)
