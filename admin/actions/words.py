"""Figures as people say them."""

from collections.abc import Mapping


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    for unit, size in (("d", 86_400), ("h", 3_600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"


def in_brief(details: Mapping[str, object]) -> str:
    """An audit entry's details on one line, however many ids they list."""
    parts = []
    for name, value in sorted(details.items()):
        if isinstance(value, list):
            more = f" and {len(value) - 3:,} more" if len(value) > 3 else ""
            value = ", ".join(map(str, value[:3])) + more
        if value not in (None, "") and value is not False:
            parts.append(f"{name.replace('_', ' ')}: {value}")
    return "; ".join(parts)
