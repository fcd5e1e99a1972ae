"""Exports spans with the OpenTelemetry SDK. This module is imported only when tracing is on."""

import logging
import os
from collections.abc import Mapping, Sequence
from threading import Thread

from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import ReadableSpan, SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExportResult
from opentelemetry.trace import Link, SpanContext, get_current_span
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from runtime.errors import Outage
from runtime.outages import OutageBackoff
from runtime.tracing import Item

FEW_ITEMS = 20  # In a larger batch, messages get no span of their own, only a link.
MOST_LINKS = 5_000
FLUSH_SECONDS = 1

# The SDK logs each retry and each dropped span. `_Exporter` logs one line for the outage instead.
logging.getLogger("opentelemetry").setLevel(logging.CRITICAL)


class _Exporter(OTLPSpanExporter):
    _backoff = OutageBackoff()

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        if (result := super().export(spans)) is SpanExportResult.SUCCESS:
            self._backoff.succeeded()
        else:
            self._backoff.failed(Outage("the trace collector is unavailable: spans are dropped"))
        return result


class Spans:
    """Records spans. A thread exports them from a bounded queue, so a dead collector delays nothing."""

    def __init__(self) -> None:
        if not os.environ.get("OTEL_SERVICE_NAME"):
            given = os.environ.get("OTEL_RESOURCE_ATTRIBUTES", "")
            os.environ["OTEL_RESOURCE_ATTRIBUTES"] = f"service.name=talent-sync,{given}".strip(",")
        limits = SpanLimits(max_links=MOST_LINKS)
        self._provider = TracerProvider(shutdown_on_exit=False, span_limits=limits)
        self._provider.add_span_processor(BatchSpanProcessor(_Exporter()))
        self._tracer = self._provider.get_tracer("talent-sync")

    def record(self, name: str, began_ns: int, items: Sequence[Item]) -> None:
        """Record a span for each message of a small batch, and one that links the batch's traces."""
        parents = {header: _parent_context(header) for header, _ in items}
        if len(items) <= FEW_ITEMS:
            for header, attributes in items:
                self._record_span(name, began_ns, parents[header], attributes)
        if len(items) > 1:
            links = [get_current_span(each).get_span_context() for each in parents.values()]
            links = [each for each in links if each.trace_flags.sampled]
            if links or len(items) > FEW_ITEMS:
                count = {"messaging.batch.message_count": len(items)}
                self._record_span(f"{name} batch", began_ns, Context(), count, links)

    def flush(self) -> None:
        """Export the queued spans, but wait at most FLUSH_SECONDS."""
        flushing = Thread(target=self._provider.force_flush, daemon=True)
        flushing.start()
        flushing.join(FLUSH_SECONDS)

    def _record_span(
        self,
        name: str,
        began_ns: int,
        parent: Context,
        attributes: Mapping[str, object],
        links: Sequence[SpanContext] = (),
    ) -> None:
        given = {
            key: value if isinstance(value, int) else str(value)
            for key, value in attributes.items()
            if value is not None
        }
        self._tracer.start_span(
            name, parent, attributes=given, links=list(map(Link, links)), start_time=began_ns
        ).end()


def _parent_context(traceparent: str | None) -> Context:
    return TraceContextTextMapPropagator().extract({"traceparent": traceparent or ""})
