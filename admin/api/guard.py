"""What a request passes before its body is read: a token, and a limit on its size."""

from collections.abc import Callable, Coroutine
from typing import Annotated, Any
from uuid import uuid4

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from starlette.types import Message

from admin import tokens
from admin.actions import audit
from admin.api import problems

BODY_LIMIT = 1024 * 1024

_bearer = HTTPBearer(bearerFormat="JWT", auto_error=False)


class GuardedRoute(APIRoute):
    """A dependency would come too late: FastAPI parses the body first, and would answer 422."""

    async def admit(self, request: Request) -> None:
        request.state.caller = await run_in_threadpool(tokens.operator, await bearer_token(request))

    def refuse(self, request: Request, error: Exception) -> Response:
        return problems.respond(request, error)

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def guarded(request: Request) -> Response:
            request = _bounded(request)
            try:
                await self.admit(request)
                response = await handle(request)
            except Exception as error:
                response = self.refuse(request, error)
            response.headers["Cache-Control"] = "no-store"
            return response

        return guarded


class AnyCallerRoute(GuardedRoute):
    async def admit(self, request: Request) -> None:
        request.state.caller = await run_in_threadpool(tokens.caller, await bearer_token(request))


def api_router(tag: str, route_class: type[GuardedRoute] = GuardedRoute) -> APIRouter:
    schema = {"schema": {"$ref": "#/components/schemas/Problem"}}
    failure = {"model": problems.Problem, "content": {problems.MEDIA_TYPE: schema}}
    return APIRouter(
        prefix="/api/v1",
        tags=[tag],
        route_class=route_class,
        dependencies=[Depends(_bearer)],  # For the OpenAPI document.
        responses={"4XX": failure, "5XX": failure},
    )


def _actor(request: Request) -> audit.Actor:
    """A form of the console brings its request's id, so that sending it twice is one request."""
    return audit.Actor(request.state.caller.subject, getattr(request.state, "id", None) or uuid4())


Actor = Annotated[audit.Actor, Depends(_actor)]


async def bearer_token(request: Request) -> str | None:
    given = await _bearer(request)
    return given.credentials if given else None


def _bounded(request: Request) -> Request:
    """Counts what arrives, since Content-Length may be absent."""
    size = 0

    async def receive() -> Message:
        nonlocal size
        message = await request.receive()
        size += len(message.get("body", b""))
        if size > BODY_LIMIT:
            raise HTTPException(413, "the body is over the limit of 1 MiB")
        return message

    return Request(request.scope, receive)
