"""The open routes, for Prometheus and for the orchestrator."""

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_LATEST

from admin import prometheus
from db import schema
from db.engine import transaction

router = APIRouter(tags=["Probes"])


@router.get("/livez")
async def livez() -> dict[str, str]:
    """The process answers. It asks nothing of the database, so an outage restarts no container."""
    return {"status": "ok"}


@router.get("/healthz")
def healthz() -> dict[str, str]:
    """The database answers and is migrated. Otherwise 503."""
    with transaction() as connection:
        schema.require_current(connection)
    return {"status": "ok"}


@router.get("/metrics", response_class=Response)
def metrics() -> Response:
    """The whole deployment's metrics, for Prometheus."""
    return Response(prometheus.render(), media_type=CONTENT_TYPE_LATEST)
