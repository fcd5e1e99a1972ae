"""The medians as the manual's table and chart."""

from collections.abc import Callable, Mapping
from contextlib import suppress

Medians = Mapping[str, float]


def _rate(m: Medians, key: str) -> str:
    return f"{m[key]:,.0f} events/s"


def _share(m: Medians, key: str) -> str:
    return f"{_rate(m, key)}, {m[key] / m['backlog.rate']:.2f} of the backlog rate"


def _times(m: Medians, key: str) -> str:
    return f"{_rate(m, key)}; talent-sync is {m['backlog.rate'] / m[key]:.3g} times that"


def _delay(m: Medians, name: str) -> str:
    return f"p50 {m[f'{name}_p50']:.0f} ms, p99 {m[f'{name}_p99']:.0f} ms"


def _growth(m: Medians, name: str) -> str:
    return ", ".join(
        f"{count:,} in {m[f'crowding.{name}_{count}']:.2f} s" for count in (1_250, 5_000, 20_000)
    )


ROWS: list[tuple[str, str, Callable[[Medians], str]]] = [
    ("Backlog, Kafka to Kafka", "", lambda m: _rate(m, "backlog.rate")),
    ("The same as Avro", "0.7 of the rate", lambda m: _share(m, "formats.avro")),
    ("The same as Protobuf", "0.7 of the rate", lambda m: _share(m, "formats.protobuf")),
    ("(a) The usual Celery build", "25 times", lambda m: _times(m, "baselines.celery")),
    ("(b) A plain consumer loop", "", lambda m: _times(m, "baselines.loop")),
    ("Ceiling: `COPY` of the final rows", "", lambda m: _times(m, "backlog.ceiling")),
    (
        "Delay to `pin.identity.*` at 50 events/s",
        "a fifth of (a)'s",
        lambda m: _delay(m, "latency.sync"),
    ),
    ("The same for (a)", "", lambda m: _delay(m, "latency.celery")),
    ("Delay to the news replica", "", lambda m: _delay(m, "latency.news")),
    ("Delay to `pin.identity.*` at 90 events/s", "", lambda m: _delay(m, "busy.sync")),
    (
        "A steady 1,000 events/s for a minute",
        "no growing queue",
        lambda m: (
            f"median delay {m['steady.first']:.0f} ms in the first 10 s and {m['steady.last']:.0f} ms "
            f"in the last; longest {m['steady.worst']:.0f} ms"
        ),
    ),
    ("Ten times the backlog", "0.7 of the rate", lambda m: _share(m, "tenfold.rate")),
    ("Largest process in that run", "250 MB", lambda m: f"{m['tenfold.megabytes']:.0f} MB"),
    (
        "Dead rows in the inbox and outbox at its end",
        "",
        lambda m: f"{m['tenfold.dead']:.0f}% of the live ones",
    ),
    (
        "40,000 users ahead of their companies",
        "a third of the rate",
        lambda m: _share(m, "early_users.rate") + "; no dead letter",
    ),
    ("Events for one aggregate", "linear", lambda m: _growth(m, "one_aggregate")),
    ("Companies of one name", "linear", lambda m: _growth(m, "one_name")),
    ("News replicas", "as fast as the sync", lambda m: _share(m, "backlog.news")),
    (
        "All six roles idle, 100,000 users stored",
        "5% of a core",
        lambda m: f"{m['idle.percent']:.1f}% of a core",
    ),
    (
        "Import of a million users, file to Kafka",
        "half of the rate",
        lambda m: _share(m, "importing.rate"),
    ),
    ("The `import` process in that run", "250 MB", lambda m: f"{m['importing.megabytes']:.0f} MB"),
    ("A live block in the middle of it", "5 s", lambda m: f"{m['importing.block_seconds']:.1f} s"),
    (
        "A live block during a `republish` of them all",
        "2 s",
        lambda m: f"{m['importing.passing_seconds']:.1f} s",
    ),
    ("`/metrics` after it", "", lambda m: f"{m['importing.metrics_ms']:.0f} ms"),
    (
        "Largest process with 2,000 records of 240 KB and 1,000 oversized ones",
        "400 MB",
        lambda m: f"{m['large_records.megabytes']:.0f} MB",
    ),
    (
        "Largest process with a million dead letters, listed, replayed and discarded",
        "400 MB",
        lambda m: f"{m['many_dead_letters.megabytes']:.0f} MB",
    ),
    (
        "A live block among 45,000 waiting users",
        "",
        lambda m: (
            f"median {m['waiting_users.median']:.2f} s, longest {m['waiting_users.longest']:.2f} s"
        ),
    ),
    ("Upgrade from 0.1.0 with a million users", "", lambda m: f"{m['upgrade.seconds']:.0f} s"),
]


def table(medians: Medians) -> str:
    lines = ["| Measure | Result | Target |", "|---|---|---|"]
    for measure, target, result in ROWS:
        with suppress(KeyError):  # Its scenario was not run.
            lines.append(f"| {measure} | {result(medians)} | {target} |")
    return "\n".join(lines)


def chart(medians: Medians) -> str:
    bars = {
        "Usual Celery build": medians["baselines.celery"],
        "Plain consumer loop": medians["baselines.loop"],
        "talent-sync": medians["backlog.rate"],
        "COPY of the final rows": medians["backlog.ceiling"],
    }
    parts = ['<text x="16" y="28" font-weight="bold">Backlog throughput, events per second</text>']
    for row, (name, rate) in enumerate(bars.items()):
        top, width = 46 + row * 34, rate / max(bars.values()) * 400
        colour = "#2563eb" if name == "talent-sync" else "#94a3b8"
        parts += [
            f'<text x="176" y="{top + 17}" text-anchor="end">{name}</text>',
            f'<rect x="186" y="{top}" width="{width:.1f}" height="24" fill="{colour}"/>',
            f'<text x="{194 + width:.0f}" y="{top + 17}">{rate:,.0f}</text>',
        ]
    frame = 'xmlns="http://www.w3.org/2000/svg" width="660" height="190" font-family="sans-serif"'
    return "\n".join(
        [
            f'<svg {frame} font-size="14">',
            '<rect width="660" height="190" fill="white"/>',
            *parts,
            "</svg>\n",
        ]
    )
