"""Puts the routes together, and serves them."""

import uvicorn
from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from admin.api import news, probes, problems, routes
from admin.console import pages, session
from runtime.errors import Failure
from runtime.stopping import stop_signal


def create_app() -> FastAPI:
    # The pages for the OpenAPI document are off: they load their scripts from other sites.
    app = FastAPI(title="talent-sync", version="1", docs_url=None, redoc_url=None)
    for module in (probes, routes, news, session, pages):
        app.include_router(module.router)
    app.mount("/static", StaticFiles(packages=[("admin.console", "static")]))
    for kind in (HTTPException, Failure):
        app.add_exception_handler(kind, problems.respond)
    return app


def serve(host: str, port: int) -> None:
    stop_signal()  # Uvicorn raises SIGTERM again once it has stopped, and that must exit 0.
    uvicorn.run(create_app(), host=host, port=port, log_config=None, timeout_graceful_shutdown=5)
