"""Puts the routes together, and serves them."""

import uvicorn
from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from admin.actions.refusals import NotFound
from admin.api import news, probes, problems, routes
from admin.console import dead_letters, pages, repairs, session
from admin.console.rendering import render_problem
from runtime.errors import Failure
from runtime.lifecycle import exit_now, stop_signal

CONSOLE: list[APIRouter] = [session.signed_in, pages.router, dead_letters.router, repairs.router]


def create_app() -> FastAPI:
    # The pages for the OpenAPI document are off: they load their scripts from other sites.
    app = FastAPI(title="talent-sync", version="1", docs_url=None, redoc_url=None)
    for router in (probes.router, routes.router, news.router, session.router, *CONSOLE):
        app.include_router(router)
    app.mount("/static", StaticFiles(packages=[("admin.console", "static")]))
    for kind in (HTTPException, Failure):
        app.add_exception_handler(kind, _respond)
    return app


def _respond(request: Request, error: Exception) -> Response:
    """An unknown address outside the API is a person's, who gets a page."""
    is_unknown = isinstance(error, HTTPException) and error.status_code in (404, 405)
    if is_unknown and not request.url.path.startswith("/api/"):
        return render_problem(request, NotFound("there is no page at this address"))
    return problems.respond(request, error)


def serve(host: str, port: int) -> None:
    stop_signal()  # Uvicorn raises SIGTERM again once it has stopped, and that must exit 0.
    uvicorn.run(create_app(), host=host, port=port, log_config=None, timeout_graceful_shutdown=5)
    exit_now()
