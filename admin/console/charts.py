"""A bar for each minute of the last hour, as numbers for an inline SVG."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime

HEIGHT = 100


@dataclass(frozen=True)
class Bar:
    height: float
    label: str
    sampled: bool


@dataclass(frozen=True)
class Chart:
    bars: list[Bar]
    top: str
    peak: str | None  # None if nothing was sampled.


def chart(
    points: Sequence[tuple[datetime, float | None]], spell: Callable[[float], str], least_top: float
) -> Chart:
    """`least_top` keeps a trifle from filling the chart."""
    peak = max((value for _, value in points if value is not None), default=None)
    top = max(peak or 0, least_top)
    bars = [
        Bar(
            height=round(max(HEIGHT * (value or 0) / top, 1.5), 1),
            label=f"{at:%H:%M} UTC: {'no sample' if value is None else spell(value)}",
            sampled=value is not None,
        )
        for at, value in points
    ]
    return Chart(bars, spell(top), None if peak is None else spell(peak))
