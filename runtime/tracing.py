"""OpenTelemetry spans inside Talent's traces. They hold ids and codes, and nothing about a person."""

import os
import re
from collections.abc import Iterable, Mapping
from functools import cache
from typing import TYPE_CHECKING

from runtime.logs import log

if TYPE_CHECKING:
    from runtime.span_export import Spans

# One message of a piece of work: the `traceparent` that it came with, and its span's attributes.
Item = tuple[str | None, Mapping[str, object]]

_TRACEPARENT = re.compile(r"[0-9a-f]{2}-([0-9a-f]{32})-[0-9a-f]{16}-[0-9a-f]{2}")
_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")


def record(name: str, began_ns: int, items: Iterable[Item]) -> None:
    """Note work that has just ended. While tracing is off, `items` is not even read."""
    if spans := _spans(os.getpid()):
        spans.record(name, began_ns, list(items))


def flush() -> None:
    """Call it as a process ends."""
    if _spans.cache_info().currsize and (spans := _spans(os.getpid())):
        spans.flush()


def log_fields(traceparent: str | None) -> dict[str, str]:
    found = traceparent and _TRACEPARENT.match(traceparent)
    return {"trace_id": found[1]} if found else {}


@cache
def _spans(_process_id: int) -> "Spans | None":
    """Each process has its own, since a fork keeps no thread."""
    named = any(os.environ.get(name) for name in _ENDPOINTS)
    if not named or os.environ.get("OTEL_TRACES_EXPORTER") == "none":
        return None
    from runtime.span_export import Spans

    try:
        return Spans()
    except ValueError as error:  # Its text may quote a header with a secret.
        log.error("tracing is off, since an OTEL_* variable is wrong", exc_info=error)
        return None
