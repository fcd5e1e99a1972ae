"""Renders `/metrics`. Each scrape reads the whole deployment's figures from PostgreSQL."""

from collections.abc import Iterator, Mapping
from importlib.metadata import version
from itertools import accumulate
from typing import get_args

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.metrics_core import Metric as Family
from prometheus_client.registry import Collector

from admin.actions.health import Health, health
from db import heartbeats, incidents, verifications
from db.counters import Series
from db.engine import transaction
from db.reports import overview
from domain.changes import LOSSES
from domain.drift import DriftKind
from domain.entries import Action
from domain.events import AGGREGATE_TYPES, Code
from runtime import metrics
from runtime.liveness import QUEUES, ROLES

_RELEASE = version("talent-sync")
# A counter shows 0 before its first event, or Prometheus would miss that first increase.
_COUNTER_LABELS = {
    metrics.EVENTS: get_args(Action),
    metrics.STALE: AGGREGATE_TYPES,
    metrics.DEAD_LETTERS: tuple(Code),
    metrics.CONFLICTS: ("User",),
    metrics.LOSSES: tuple(LOSSES.values()),
    metrics.PUBLISHED: ("",),
    metrics.NEWS_APPLIED: ("author", "company"),
    metrics.NEWS_STALE: ("author", "company"),
    metrics.NEWS_REJECTED: ("author", "company"),
    metrics.NEWS_UNKNOWN_ENUM: ("user_type", "user_status", "company_status"),
}


class _DatabaseCollector(Collector):
    def collect(self) -> Iterator[Family]:
        """Read every metric's current values from the database."""
        with transaction() as connection:
            backlog, whole = overview.backlog(connection), health(connection)
            verified_at, drift = verifications.last(connection)
            workers = heartbeats.workers_by_queue(connection)
        yield from _counters(whole)
        yield _delay(whole.totals)
        yield from _work_gauges(backlog)
        yield from _role_gauges(whole, workers)
        yield _gauge(
            "talent_sync_open_incidents",
            "Incidents that need a person.",
            kind={kind: whole.incidents.get(kind, 0) for kind in get_args(incidents.Kind)},
        )
        yield GaugeMetricFamily(
            "talent_sync_verify_timestamp_seconds",
            "When the last complete `verify` ended, as Unix time, or 0 if none has.",
            verified_at,
        )
        yield _gauge(
            "talent_sync_verify_drift",
            "What the last complete `verify` found.",
            kind={kind: drift.get(kind, 0) for kind in get_args(DriftKind)},
        )
        yield _gauge(
            "talent_sync_build_info", "1, for the release of this `api`.", version={_RELEASE: 1}
        )


def render() -> bytes:
    return generate_latest(_DatabaseCollector())


def _counters(whole: Health) -> Iterator[Family]:
    """Yield the counters. Leave out those of news while it cannot be read: a zero looks like a reset."""
    for (name, label, text), values in _COUNTER_LABELS.items():
        if whole.sees_news or not metrics.is_of_news(name):
            family = CounterMetricFamily(name, text, labels=[label] if label else [])
            for value in values:
                family.add_metric([value], whole.totals.get((name, value), 0))
            yield family


def _delay(totals: Mapping[Series, int]) -> Family:
    name, _, text = metrics.DELAY
    counts = accumulate(totals.get((name, bound), 0) for bound in metrics.DELAY_BUCKETS)
    buckets = list(zip(metrics.DELAY_BUCKETS, counts, strict=True))
    seconds = totals.get((name, metrics.DELAY_SUM), 0) / 1000
    return HistogramMetricFamily(name, text, buckets, seconds)


def _gauge(name: str, text: str, **by_label: Mapping[str, float | None]) -> Family:
    """Return a gauge with one label, which the keyword names. A value of None has no series."""
    [(label, values)] = by_label.items()
    family = GaugeMetricFamily(name, text, labels=[label])
    for key, value in values.items():
        if value is not None:
            family.add_metric([key], value)
    return family


def _work_gauges(backlog: overview.Backlog) -> Iterator[Family]:
    yield _gauge(
        "talent_sync_lag_seconds",
        "Time since the newest event. It also grows while Talent is merely quiet.",
        aggregate_type={"Tenant": backlog.tenant_lag_seconds, "User": backlog.user_lag_seconds},
    )
    yield _gauge(
        "talent_sync_unfinished_events",
        "Events that are pending, or waiting for a retry.",
        state={"pending": backlog.pending, "waiting": backlog.waiting},
    )
    yield _gauge(
        "talent_sync_oldest_unfinished_seconds",
        "Age of the oldest such event, or 0.",
        state={
            "pending": backlog.oldest_pending_seconds,
            "waiting": backlog.oldest_waiting_seconds,
        },
    )
    yield GaugeMetricFamily(
        "talent_sync_outbox_unsent", "Outbox rows that Kafka has not acknowledged.", backlog.outbox
    )
    yield GaugeMetricFamily(
        "talent_sync_oldest_unsent_seconds",
        "Age of the oldest such row, or 0.",
        backlog.oldest_unsent_seconds,
    )
    yield GaugeMetricFamily(
        "talent_sync_open_dead_letters",
        "Dead letters that need a person, conflicts included.",
        backlog.dead_letters,
    )
    yield GaugeMetricFamily(
        "talent_sync_open_conflicts", "Open dead letters for a phone conflict.", backlog.conflicts
    )
    yield GaugeMetricFamily(
        "talent_sync_possible_blocks",
        "Open dead letters that may hide a block, counted up to 10,000.",
        backlog.possible_blocks,
    )
    yield GaugeMetricFamily(
        "talent_sync_awaiting_snapshot",
        "Aggregates of which only a status event has come.",
        backlog.awaiting_snapshot,
    )


def _role_gauges(whole: Health, workers: Mapping[str, int]) -> Iterator[Family]:
    roles = whole.roles
    yield _gauge(
        "talent_sync_heartbeat_timestamp_seconds",
        "When the role last showed life, as Unix time, or 0 if never.",
        role={name: roles[name].seen_at if name in roles else 0 for name in ROLES},
    )
    yield _gauge(
        "talent_sync_role_in_outage",
        "1 while the role is waiting for a service to return.",
        role={name: role.trouble is not None for name, role in roles.items()},
    )
    yield _gauge(
        "talent_sync_consumer_lag_records",
        "Records between the running consumers and the end of their topics.",
        role={name: role.behind for name, role in roles.items()},
    )
    yield _gauge(
        "talent_sync_unread_partitions",
        "Partitions that no running consumer of this deployment reads, as when another has joined its group.",
        role={name: role.unread_partitions for name, role in roles.items()},
    )
    yield _gauge(
        "talent_sync_queue_workers",
        "Running workers that serve the Celery queue.",
        queue={queue: workers.get(queue, 0) for queue in QUEUES},
    )
    yield _gauge(
        "talent_sync_consumer_position_records",
        "The sum of the consumer's stored offsets. With the lag, it tells how old the lag is.",
        role=whole.positions,
    )
