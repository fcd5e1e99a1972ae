"""Spans, as a collector gets them."""

import secrets
import socket
import subprocess
import sys
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from devstack.records import Sender, talent_record
from devstack.roles import environment
from tests.support import builders as b
from tests.support.processes import serving
from tests.support.rig import ROLES
from tests.support.waiting import wait_for

PARENT = "00f067aa0ba902b7"


@pytest.fixture
def collector(deployment):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.bodies.append(body := self.rfile.read(int(self.headers["Content-Length"])))
            for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
                server.spans += [span for scope in resource.scope_spans for span in scope.spans]
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with serving(ThreadingHTTPServer(("127.0.0.1", 0), Handler)) as server:
        server.bodies, server.spans = [], []
        deployment.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"http://127.0.0.1:{server.server_port}"
        deployment.env["OTEL_BSP_SCHEDULE_DELAY"] = "100"
        yield server


def send(deployment, *events, flags="01"):
    """Send each event in a trace of its own, and return the traces' ids."""
    traces = [secrets.token_hex(16) for _ in events]
    Sender(deployment.kafka.bootstrap_servers).send(
        replace(
            talent_record(event, deployment.topics),
            headers={"traceparent": f"00-{trace}-{PARENT}-{flags}"},
        )
        for event, trace in zip(events, traces, strict=True)
    )
    return traces


def test_each_step_is_in_talents_trace_and_a_batch_links_to_it(deployment, collector, pin):
    def inside(trace):
        return [span for span in collector.spans if span.trace_id.hex() == trace]

    def linking_to(trace):
        return [
            span
            for span in collector.spans
            if trace in {link.trace_id.hex() for link in span.links}
        ]

    def steps_of(trace):
        return {span.name.split()[0] for span in inside(trace) + linking_to(trace)}

    def traces_logged_by(role):
        return {line.get("trace_id") for line in deployment.log_lines(role)}

    [unsampled] = send(deployment, b.tenant(), flags="00")
    deployment.start(*ROLES)
    wait_for(lambda: deployment.db.rows("TABLE news.company_replicas"))
    [trace] = send(deployment, b.user())
    wait_for(lambda: {span.name for span in inside(trace)} == {"read", "apply", "publish", "news"})
    assert {span.parent_span_id.hex() for span in inside(trace)} == {PARENT}
    wait_for(lambda: trace in traces_logged_by("worker") & traces_logged_by("news"))

    many = send(deployment, *(b.user(id=b.new_id(), PhoneNumber=b.new_phone()) for _ in range(500)))
    for each in (many[0], many[-1]):
        wait_for(lambda each=each: len(steps_of(each)) == 4)
    assert max(len(span.links) for span in collector.spans) > 20
    assert inside(unsampled) == []
    user = pin.user()
    for name in ("first_name", "last_name", "phone_number", "email"):
        assert user[name].encode() not in b"".join(collector.bodies)


def test_a_collector_that_never_answers_holds_up_nothing(deployment, pin):
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        deployment.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        deployment.env |= {"OTEL_BSP_SCHEDULE_DELAY": "10", "OTEL_EXPORTER_OTLP_TIMEOUT": "600"}
        roles = deployment.start(*ROLES)
        send(deployment, b.tenant())
        wait_for(lambda: deployment.db.rows("TABLE news.company_replicas"))
        send(deployment, b.user())
        wait_for(lambda: deployment.db.rows("TABLE news.author_replicas"))
        assert [role.stop() for role in roles] == [0] * 4
    assert "stopped without waiting" not in deployment.logs()


def test_with_no_endpoint_the_sdk_is_not_even_imported():
    program = """
import sys, bridge.kafka_reader, news.subscriber, tasks.relay.task, tasks.sync.task
from runtime import tracing
tracing.record("read", 0, (1 / 0 for _ in "x"))
print([name for name in sys.modules if name.startswith("opentelemetry.sdk")])
"""
    env = {name: value for name, value in environment({}).items() if not name.startswith("OTEL_")}
    assert subprocess.check_output([sys.executable, "-c", program], env=env, text=True) == "[]\n"
