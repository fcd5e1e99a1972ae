"""Figures as people say them."""

from collections.abc import Mapping

QUERIES = "An id, a phone, an email, a company's name, INN or OGRN, a ticket, an EventId or a CorrelationId."
NOUNS = {"Tenant": "Company", "User": "User"}  # People say "company", and Talent says "tenant".
_LABELS = {
    **{name: name.upper() for name in ("inn", "kpp", "ogrn")},
    "status_in_talent": "Status in Talent",
    "talent_status": "Status in Talent",
    "local_status": "PIN's own status",
    "replica_version": "Talent's version",
    "pin_code_hash": "PIN code hash",
    "aggregate_type": "Type",
    "aggregates": "Users and companies",
    "successors": "Handed back as",
    "holder_user_id": "Holder",
    "user_id": "User",
}


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    for unit, size in (("d", 86_400), ("h", 3_600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"


def label(name: str) -> str:
    """A column's, a detail's or an action's name, for people."""
    return _LABELS.get(name) or name.replace("_", " ").replace("-", " ").capitalize()


def in_brief(details: Mapping[str, object]) -> str:
    """An audit entry's details on one line. The entry itself lists every id."""
    parts = []
    for name, value in sorted(details.items()):
        if isinstance(value, list):
            value = f"{len(value):,} in all" if len(value) > 3 else ", ".join(map(str, value))
        if value not in (None, "") and value is not False and name != "aggregates":
            parts.append(f"{label(name)}: {NOUNS.get(str(value), value)}")
    return "; ".join(parts)
