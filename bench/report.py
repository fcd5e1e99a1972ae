"""The medians as the manual's table and chart."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

from bench.delays import RATES

Medians = Mapping[str, float]
Row = tuple[str, Callable[[Medians], str]]


def _rate(m: Medians, key: str) -> str:
    return f"{m[key]:,.0f} events/s"


def _share(m: Medians, key: str) -> str:
    return f"{_rate(m, key)}, {m[key] / m['backlog.rate']:.0%} of the backlog rate"


def _compared(m: Medians, key: str) -> str:
    ratio = m["backlog.rate"] / m[key]
    ours = f"{ratio:.3g} times as fast" if ratio >= 1 else f"at {ratio:.0%} of that"
    return f"{_rate(m, key)}; talent-sync is {ours}"


def _delay(m: Medians, name: str) -> str:
    return f"p50 {m[f'{name}_p50']:.0f} ms, p99 {m[f'{name}_p99']:.0f} ms"


def _curve(rate: int) -> Row:
    return (
        f"Delay to `pin.identity.*` at {rate:,} events/s",
        lambda m: (
            _delay(m, f"latency.{rate}")
            + f"; p99 in the first second {m[f'latency.{rate}_first_p99']:.0f} ms"
        ),
    )


def _growth(m: Medians, name: str) -> str:
    return ", ".join(
        f"{count:,} in {m[f'crowding.{name}_{count}']:.2f} s" for count in (1_250, 5_000, 20_000)
    )


def _number(key: str, form: str) -> Callable[[Medians], str]:
    return lambda m: form.format(m[key])


ROWS: list[Row] = [
    ("Backlog, Kafka to Kafka", partial(_rate, key="backlog.rate")),
    (
        "Processor time for each of its events",
        lambda m: ", ".join(
            f"{name} {m[f'backlog.{name}']:.0f} µs"
            for name in ("PostgreSQL", "worker", "bridge", "Kafka")
        ),
    ),
    ("Release 0.1.0", partial(_compared, key="released.rate")),
    ("Our build with one Celery task for each event", partial(_compared, key="baselines.celery")),
    ("Our plain consumer loop", partial(_compared, key="baselines.loop")),
    ("Quix Streams' PostgreSQL sink", partial(_compared, key="sink.rate")),
    ("The ceiling: `COPY` of the final rows", partial(_compared, key="backlog.ceiling")),
    ("The backlog as Avro", partial(_share, key="formats.avro")),
    ("The backlog as Protobuf", partial(_share, key="formats.protobuf")),
    ("Ten times the backlog", partial(_share, key="tenfold.rate")),
    ("The largest process in that run", _number("tenfold.megabytes", "{:.0f} MB")),
    ("40,000 users ahead of their companies", partial(_share, key="early_users.rate")),
    ("Events for one aggregate", partial(_growth, name="one_aggregate")),
    ("Companies of one name", partial(_growth, name="one_name")),
    ("News replicas", partial(_rate, key="backlog.news")),
    *map(_curve, RATES),
    (
        "The same for our Celery build, at 50 events/s",
        partial(_delay, name="baseline_latency.celery"),
    ),
    ("Delay to the news replica at 50 events/s", partial(_delay, name="latency.news")),
    (
        "1,000 events/s for a minute",
        lambda m: (
            f"median delay {m['steady.first']:.0f} ms in the first 10 s and {m['steady.last']:.0f} ms "
            f"in the last; longest {m['steady.worst']:.0f} ms"
        ),
    ),
    ("All six roles idle, with 100,000 users", _number("idle.percent", "{:.1f}% of a core")),
    ("Import of a million users, file to Kafka", partial(_rate, key="importing.rate")),
    ("The `import` process in that run", _number("importing.megabytes", "{:.0f} MB")),
    ("A live block in the middle of it", _number("importing.block_seconds", "{:.1f} s")),
    (
        "A live block during a `republish` of them all",
        _number("importing.passing_seconds", "{:.1f} s"),
    ),
    ("`/metrics` after it", _number("importing.metrics_ms", "{:.0f} ms")),
    (
        "The largest process with 2,000 records of 240 KB and 1,000 oversized ones",
        _number("large_records.megabytes", "{:.0f} MB"),
    ),
    (
        "The largest process while a million dead letters are listed, replayed and discarded",
        _number("many_dead_letters.megabytes", "{:.0f} MB"),
    ),
    (
        "A live block among 45,000 waiting users",
        lambda m: (
            f"median {m['waiting_users.median']:.2f} s, longest {m['waiting_users.longest']:.2f} s"
        ),
    ),
    ("Upgrade from 0.1.0 with a million users", _number("upgrade.seconds", "{:.0f} s")),
    ("The slowest kind of search among them", _number("upgrade.search_ms", "{:.0f} ms")),
]


def table(medians: Medians) -> str:
    lines = ["| Measure | Result |", "|---|---|"]
    for measure, result in ROWS:
        with suppress(KeyError):  # Its scenario was not run.
            lines.append(f"| {measure} | {result(medians)} |")
    return "\n".join(lines)


def chart(medians: Medians) -> str:
    bars = {
        "Our Celery build": medians["baselines.celery"],
        "Our consumer loop": medians["baselines.loop"],
        "talent-sync": medians["backlog.rate"],
        "Quix Streams' sink": medians["sink.rate"],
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
    frame = 'xmlns="http://www.w3.org/2000/svg" width="660" height="224" font-family="sans-serif"'
    return "\n".join(
        [
            f'<svg {frame} font-size="14">',
            '<rect width="660" height="224" fill="white"/>',
            *parts,
            "</svg>\n",
        ]
    )
