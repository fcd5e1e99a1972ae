"""Puts the routes together, and serves them."""

import uvicorn
from fastapi import FastAPI, Request, Response
from sqlalchemy.exc import DBAPIError

from admin.api import probes
from db.common.engine import as_failure
from runtime.errors import Failure
from runtime.stopping import stop_signal


def _unavailable(_request: Request, error: Exception) -> Response:
    return Response(str(as_failure(error)).partition(": connection")[0], 503)


def create_app() -> FastAPI:
    app = FastAPI(title="talent-sync", docs_url=None, redoc_url=None)
    app.include_router(probes.router)
    app.add_exception_handler(DBAPIError, _unavailable)
    app.add_exception_handler(Failure, _unavailable)
    return app


def serve(host: str, port: int) -> None:
    stop_signal()  # Uvicorn raises SIGTERM again once it has stopped, and that must exit 0.
    uvicorn.run(create_app(), host=host, port=port, log_config=None, timeout_graceful_shutdown=5)
