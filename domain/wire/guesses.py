"""Guesses what an unknown name means, for a person to check. The reader itself never guesses."""

import re
from collections.abc import Iterable, Mapping
from typing import TypeVar

from domain.events import AggregateType, Kind, Mismatch

Meant = TypeVar("Meant")

NO_GUESS = "?"  # No setting accepts it, so someone has to decide.

_AGGREGATES: dict[AggregateType, str] = {
    "User": "user|employee|staff|member|manager",
    "Tenant": "tenant|company|org|organi[sz]ation|developer",
}
_KINDS: dict[Kind, str] = {
    "Unblocked": "un(b?lock|suspend|bann|froz)|(?<!de)activated|resumed|enabled",
    "Blocked": "lock|suspend|bann|froz|disabled|deactivated|inactive",
    "Deleted": "delet|remov|archiv",
    "Upserted": "chang|updat|creat|upsert|saved|regist|snapshot",
}
# Each pattern matches the end of a path. `Id` depends on the aggregate.
_FIELDS = {
    "Version": "version|revision|sequence",
    "Status": "status|state",
    "TenantId": f"({_AGGREGATES['Tenant']})(id|guid)",
    "FullName.FirstName": "(first|given|fore)name|name(first|given)",
    "FullName.LastName": "(last|family|sur)name|name(last|family)",
    "FullName.MiddleName": "middlename|namemiddle|patronymic(name)?",
    "PhoneNumber": "(phone|mobile|msisdn)(number)?",
    "Email": "mail(address)?",
    "Name": "^(display|short|company|tenant)?name|title",
    "Type": "type|kind",
    "LogoFileId": "logo(file)?(id)?",
    "Requisites.LegalName": "(legal|full)name",
    "Requisites.Inn": "inn|tax(id|number)",
    "Requisites.Kpp": "kpp",
    "Requisites.Ogrn": "ogrn|registrationnumber",
    "Requisites.LegalAddress": "(?<!mail)address",
}


def aggregate_type(event_type: str) -> AggregateType | None:
    return _first_match(_AGGREGATES, event_type)


def kind(event_type: str) -> Kind | None:
    return _first_match(_KINDS, event_type)


def enum_value(field: str, value: str) -> str:
    """Guess our name for a value. An unknown company type is most likely a new one."""
    if field == "Type":
        return value
    statuses = {"Unblocked": "Active", "Blocked": "Blocked", "Deleted": "Deleted"}
    return statuses.get(kind(value) or "", NO_GUESS)


def paths_of(aggregate: AggregateType, field: str, unknown: Iterable[str]) -> list[str]:
    """Return the unknown members that may be this field."""
    pattern = _FIELDS.get(field) or f"^(({_AGGREGATES[aggregate]}|aggregate)id|key|[gu]uid)"
    return [path for path in unknown if re.search(f"({pattern})$", _letters(path))]


def renamed(aggregate: AggregateType, mismatch: Mismatch) -> dict[str, str]:
    """Return each absent field that an unknown member seems to hold, with that member's path."""
    found = {field: paths_of(aggregate, field, mismatch.unknown) for field in mismatch.absent}
    return {field: paths[0] for field, paths in found.items() if paths}


def _first_match(patterns: Mapping[Meant, str], name: str) -> Meant | None:
    return next(
        (meant for meant, each in patterns.items() if re.search(each, _letters(name))), None
    )


def _letters(name: str) -> str:
    return re.sub("[^a-z]", "", name.lower())
