"""Adds OpenTelemetry spans to Talent's traces. Spans hold ids and codes, never personal data."""

import os
import re
from collections.abc import Iterable, Mapping
from functools import cache
from typing import TYPE_CHECKING

from runtime.logs import log

if TYPE_CHECKING:
    from runtime.span_export import Spans

# Describes one message: the `traceparent` header that it came with, and its span's attributes.
Item = tuple[str | None, Mapping[str, object]]

_TRACEPARENT = re.compile(r"[0-9a-f]{2}-([0-9a-f]{32})-[0-9a-f]{16}-[0-9a-f]{2}")
_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")


def record(name: str, began_ns: int, items: Iterable[Item]) -> None:
    """Record spans for work that has just ended. While tracing is off, `items` is never iterated."""
    if spans := _spans(os.getpid()):
        spans.record(name, began_ns, list(items))


def flush() -> None:
    """Export the spans that are still queued. Call this before the process ends."""
    if _spans.cache_info().currsize and (spans := _spans(os.getpid())):
        spans.flush()


def log_fields(traceparent: str | None) -> dict[str, str]:
    """Return the `trace_id` field for a log line, or nothing if the header is missing or invalid."""
    found = traceparent and _TRACEPARENT.match(traceparent)
    return {"trace_id": found[1]} if found else {}


@cache
def _spans(_process_id: int) -> "Spans | None":
    """Return this process's span recorder, or None if tracing is off.

    The process id is the cache key, because the exporting thread does not survive a fork.
    """
    named = any(os.environ.get(name) for name in _ENDPOINTS)
    if not named or os.environ.get("OTEL_TRACES_EXPORTER") == "none":
        return None
    from runtime.span_export import Spans

    try:
        return Spans()
    # The error's text may quote a secret header, so only its type is logged.
    except ValueError as error:
        log.error("tracing is off, since an OTEL_* variable is wrong", exc_info=error)
        return None
