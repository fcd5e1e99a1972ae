"""How long an event takes at a steady rate."""

import statistics
import threading
import time

from confluent_kafka import Consumer, TopicPartition

from bench import workloads
from bench.systems import CELERY, Figures, System, logged_at, running
from bench.workloads import COMPANIES
from devstack.stack import Stack
from tests.support.waiting import wait_for

RATES = (20, 50, 90, 200, 1_000)
SECONDS = 15
REST_SECONDS = 2  # Each rate begins on a system that is at rest.


class _Traffic:
    """Sends new users at steady rates, and notes when a reader of PIN's topic has each."""

    def __init__(self, system: System) -> None:
        self.system, self.sent, self.arrived = system, {}, {}
        system.add_companies()

    def delays(self, per_second: int, seconds: int = SECONDS) -> dict[str, float]:
        """In milliseconds, by the user's id, in the order of sending."""
        system, first = self.system, len(self.sent)
        count = first + per_second * seconds
        topic, servers = system.topics.pin_users_topic, system.deployment.kafka.bootstrap_servers
        reader = Consumer(
            {"bootstrap.servers": servers, "group.id": "bench", "enable.auto.commit": False}
        )
        reader.assign(
            [TopicPartition(*at, end) for at, end in system.deployment.ends(topic).items()]
        )

        def read() -> None:
            while len(self.arrived) < count:
                if message := reader.poll(1):
                    self.arrived[message.key().decode()] = time.time()

        reading = threading.Thread(target=read, daemon=True)
        reading.start()
        time.sleep(REST_SECONDS)
        self._send(per_second, seconds)
        reading.join()
        reader.close()
        system.wait_for_messages(COMPANIES + 2 * count)
        system.check(count, 0, COMPANIES + 2 * count)
        return {key: (self.arrived[key] - at) * 1000 for key, at in list(self.sent.items())[first:]}

    def _send(self, per_second: int, seconds: int) -> None:
        ticks, began = min(per_second, 100), time.time()
        for tick in range(seconds * ticks):
            events = [workloads.user(len(self.sent) + n) for n in range(per_second // ticks)]
            time.sleep(max(0, began + tick / ticks - time.time()))
            self.sent |= dict.fromkeys((event["Payload"]["Id"] for event in events), time.time())
            self.system.send(events)


def _percentiles(name: str, delays: list[float]) -> Figures:
    cuts = statistics.quantiles(delays, n=100, method="inclusive")
    return {f"{name}_p50": cuts[49], f"{name}_p99": cuts[98]}


def latency(stack: Stack) -> Figures:
    figures = {}
    with running(stack) as system:
        system.deployment.start("news")
        traffic = _Traffic(system)
        for rate in RATES:
            delays = traffic.delays(rate)
            figures |= _percentiles(str(rate), list(delays.values()))
            figures |= _percentiles(f"{rate}_first", list(delays.values())[:rate])
            if rate == 50:
                figures |= _percentiles("news", _news_delays(traffic, delays))
    return figures


def _news_delays(traffic: _Traffic, users: dict[str, float]) -> list[float]:
    def logged() -> list[dict[str, str]] | None:
        lines = [
            each for each in traffic.system.deployment.log_lines("news") if each.get("id") in users
        ]
        return lines if len(lines) == len(users) else None

    return [(logged_at(line) - traffic.sent[line["id"]]) * 1000 for line in wait_for(logged)]


def baseline_latency(stack: Stack) -> Figures:
    with running(stack, CELERY) as system:
        return _percentiles("celery", list(_Traffic(system).delays(50).values()))


def steady(stack: Stack) -> Figures:
    """A growing queue would show as a longer delay at the end than at the start."""
    with running(stack) as system:
        system.deployment.start("news")
        delays = list(_Traffic(system).delays(1_000, seconds=60).values())
    return {
        "first": statistics.median(delays[:10_000]),
        "last": statistics.median(delays[-10_000:]),
        "worst": max(delays),
    }
