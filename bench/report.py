"""The medians as the manual's table and chart."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

from bench import everything, scaling
from bench.delays import RATES
from devstack.roles import ROLES

Medians = Mapping[str, float]
Row = tuple[str, Callable[[Medians], str]]


def _rate(m: Medians, key: str) -> str:
    return f"{m[key]:,.0f} events/s"


def _share(m: Medians, key: str) -> str:
    return f"{_rate(m, key)}, {m[key] / m['backlog.rate']:.0%} of the backlog rate"


def _compared(m: Medians, key: str, ours: str = "backlog.rate") -> str:
    return f"{_rate(m, key)}; talent-sync has {m[ours] / m[key]:.2f} times that rate"


def _processor_time(m: Medians, scenario: str) -> str:
    names = ("PostgreSQL", "worker", "bridge", "loop", "Kafka", "Redis")
    used = {name: m[f"{scenario}.{name}"] for name in names if f"{scenario}.{name}" in m}
    if not used:
        raise KeyError(scenario)
    return ", ".join(f"{name} {value:,.0f} µs" for name, value in used.items() if value >= 0.5)


def _time_row(scenario: str) -> Row:
    return "Processor time for each of its events", partial(_processor_time, scenario=scenario)


def _delay(m: Medians, name: str) -> str:
    return f"p50 {m[f'{name}_p50']:.0f} ms, p99 {m[f'{name}_p99']:.0f} ms"


def _delay_rows(rate: int) -> list[Row]:
    def result(m: Medians, name: str) -> str:
        return f"{_delay(m, name)}; p99 in the first second {m[f'{name}_first_p99']:.0f} ms"

    measure = f"Delay to `pin.identity.*` at {rate:,} events/s"
    return [
        (measure, partial(result, name=f"latency.{rate}")),
        (f"{measure}, release 0.2.0", partial(result, name=f"released_latency.{rate}")),
    ]


def _buffer_rows(figure: str, subject: str) -> list[Row]:
    def result(m: Medians, name: str) -> str:
        usual, after = m[f"{name}_usual"], m[f"{name}_after"]
        return f"{usual:,.0f} become {after:,.0f}, {after / usual:.1f} times as many"

    measure = f"Buffers for {subject} under an open snapshot"
    return [
        (measure, partial(result, name=f"open_snapshot.{figure}")),
        (f"{measure}, release 0.2.0", partial(result, name=f"released_open_snapshot.{figure}")),
    ]


def _growth(m: Medians, name: str) -> str:
    return ", ".join(
        f"{count:,} in {m[f'crowding.{name}_{count}']:.2f} s" for count in (1_250, 5_000, 20_000)
    )


def _spread(m: Medians, name: str) -> str:
    delays = (f"at {rate:,} events/s, {_delay(m, f'{name}.{rate}')}" for rate in scaling.RATES)
    return "; ".join([_rate(m, f"{name}.rate"), _processor_time(m, name), *delays])


def _ceiling(m: Medians, name: str) -> str:
    return ", ".join(
        f"{m[f'ceilings.{name}_{far}ms']:,.0f} at {far} ms" for far in scaling.DISTANCES
    )


def _footprint(m: Medians, role: str) -> str:
    names = ("idle_millicores", "busy_millicores", "usual_mb", "peak_mb")
    form = "{:.0f} millicores at rest and {:.0f} at 20 events/s; {:.0f} MB, and {:.0f} MB at most"
    return form.format(*(m[f"footprint.{role}.{name}"] for name in names))


def _number(key: str, form: str) -> Callable[[Medians], str]:
    return lambda m: form.format(m[key])


ROWS: list[Row] = [
    ("Backlog, Kafka to Kafka", partial(_rate, key="backlog.rate")),
    _time_row("backlog"),
    ("Release 0.2.0", partial(_compared, key="released.rate")),
    _time_row("released"),
    ("The bare loop", partial(_compared, key="bare_loop.rate")),
    _time_row("bare_loop"),
    ("A small backlog with `TASK_SIZE=1`", partial(_rate, key="single_tasks.rate")),
    _time_row("single_tasks"),
    (
        "The plain Celery build",
        partial(_compared, key="single_tasks.plain.rate", ours="single_tasks.rate"),
    ),
    _time_row("single_tasks.plain"),
    *_buffer_rows("event", "one event"),
    *_buffer_rows("status", "`status`"),
    *_buffer_rows("metrics", "`/metrics`"),
    *_buffer_rows("idle", "an idle second"),
    ("The backlog as Avro", partial(_share, key="formats.avro")),
    ("The backlog as Protobuf", partial(_share, key="formats.protobuf")),
    ("The backlog under other names", partial(_share, key="mapped.rate")),
    ("The same with national phones, on adopted tables", partial(_share, key="adopted.rate")),
    _time_row("adopted"),
    ("Ten times the backlog", partial(_share, key="tenfold.rate")),
    _time_row("tenfold"),
    ("The largest process in that run", _number("tenfold.megabytes", "{:.0f} MB")),
    ("40,000 users ahead of their companies", partial(_share, key="early_users.rate")),
    ("Events for one aggregate", partial(_growth, name="one_aggregate")),
    ("Companies of one name", partial(_growth, name="one_name")),
    ("News replicas", partial(_rate, key="news.rate")),
    *(row for rate in RATES for row in _delay_rows(rate)),
    (
        "Delay of the plain Celery build at 50 events/s",
        partial(_delay, name="plain_celery_latency.50"),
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
    ("Upgrade from 0.2.0 with a million users", _number("upgrade.seconds", "{:.0f} s")),
    (
        "`status`, against importing SQLAlchemy and psycopg",
        _number("commands.status", "{:.2f} times"),
    ),
    ("`inspect`, against the same", _number("commands.inspect", "{:.2f} times")),
    ("`verify` of 100,000 users, against `validate`", _number("commands.verify", "{:.2f} times")),
    (
        "The same before `migrate`, with every user behind",
        _number("commands.behind", "{:.2f} times"),
    ),
    *(
        (
            f"{far} ms to PostgreSQL, workers: {count}",
            partial(_spread, name=f"scaling.{far}ms_{count}"),
        )
        for far, count in scaling.LAYOUTS
    ),
    ("Messages a second of the relay", partial(_ceiling, name="relay")),
    ("Tasks a second that raise one row of the counters", partial(_ceiling, name="counter")),
    ("Counted blocks a second, with a task for each", partial(_ceiling, name="counted")),
    ("The same with `MASS_CHANGE_LIMIT=0`", partial(_ceiling, name="uncounted")),
    ("Counted blocks a second, in a burst", partial(_ceiling, name="counted_batches")),
    *((f"`{role}` needs", partial(_footprint, role=role)) for role in ROLES),
    *(
        (f"`{job}` needs", _number(f"footprint.{job}.peak_mb", "{:.0f} MB"))
        for job in ("migrate", "verify")
    ),
]


def table(medians: Medians) -> str:
    lines = ["| Measure | Result |", "|---|---|"]
    for measure, result in ROWS:
        with suppress(KeyError):  # Its scenario was not run.
            lines.append(f"| {measure} | {result(medians)} |")
    return "\n".join(lines)


def calls(medians: Medians) -> str:
    """Return a table of each command, route and page, the slowest first, if they were timed."""
    small, large = (f"everything.{size}." for size in everything.SIZES)
    names = [key.removeprefix(large) for key in medians if key.startswith(large)]
    rows = [
        f"| `{name}` | {medians[small + name]:,.0f} | {medians[large + name]:,.0f} |"
        for name in sorted(names, key=lambda name: -medians[large + name])
    ]
    head = [
        "\n",
        "| Milliseconds at | {:,} users | {:,} |".format(*everything.SIZES),
        "|---|---|---|",
    ]
    return "\n".join(head + rows) if rows else ""


def chart(medians: Medians) -> str:
    """Draw the backlog's rates as an SVG bar chart."""
    bars = {
        "Release 0.2.0": medians["released.rate"],
        "talent-sync": medians["backlog.rate"],
        "The bare loop": medians["bare_loop.rate"],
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
    frame = 'xmlns="http://www.w3.org/2000/svg" width="660" height="156" font-family="sans-serif"'
    return "\n".join(
        [
            f'<svg {frame} font-size="14">',
            '<rect width="660" height="156" fill="white"/>',
            *parts,
            "</svg>\n",
        ]
    )
