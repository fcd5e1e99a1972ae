"""Talent's names for event types and enum values: the canonical ones, and those that settings add."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import get_args

from domain.events import AGGREGATE_TYPES, AggregateType, Code, CompanyType, Kind, TalentStatus
from domain.wire.spelling import Flawed, WrongMapping, fold, quoted, required

Meaning = tuple[AggregateType, Kind]

STATUS_OF: dict[Kind, TalentStatus | None] = {
    "Upserted": None,
    "Blocked": "Blocked",
    "Unblocked": "Active",
    "Deleted": "Deleted",
}
EVENT_TYPES = {
    f"{aggregate}{kind}Event": (aggregate, kind)
    for aggregate in AGGREGATE_TYPES
    for kind in STATUS_OF
}
SMALL_NUMBER = re.compile(r"-?[0-9]{1,9}")

_ENUMS: dict[str, tuple[str, ...]] = {
    "Status": get_args(TalentStatus),
    "Type": get_args(CompanyType),
}
_NEW_TYPE = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,31}")  # A news replica keeps 32 characters.


class EventTypes:
    """Recognises event types, under the settings EVENT_TYPES and IGNORED_EVENT_TYPES."""

    def __init__(self, mapped: Mapping[str, str], ignored: Collection[str]) -> None:
        for name, meant in mapped.items():
            if meant not in EVENT_TYPES:
                raise WrongMapping("EVENT_TYPES", f"{name!r} cannot mean {meant!r}", EVENT_TYPES)
            if fold(name) in map(fold, ignored):
                raise WrongMapping("EVENT_TYPES", f"{name!r} is in IGNORED_EVENT_TYPES too")
        self._mapped = _by_folded_name(
            "EVENT_TYPES", [(_less_assembly(k), v) for k, v in mapped.items()]
        )
        names = {fold(name): name for name in EVENT_TYPES} | self._mapped
        self._folded = {name: EVENT_TYPES[meant] for name, meant in names.items()}
        self._exact = {
            name: self._folded[fold(name)] for name in (*EVENT_TYPES, *mapped) if "," not in name
        }
        self._ignored = {fold(class_name(_less_assembly(name))) for name in ignored}

    def meaning(self, value: object) -> Meaning | None:
        """Return the aggregate type and the kind that an EventType names, or None if it is unknown."""
        if isinstance(value, str) and value in self._exact:
            return self._exact[value]
        names = (fold(each) for name in _names_or_none(value) for each in (name, class_name(name)))
        return next((self._folded[name] for name in names if name in self._folded), None)

    def is_ignored(self, value: object) -> bool:
        """Return whether IGNORED_EVENT_TYPES names the event's own class.

        Its interfaces do not count, because events that we need may share them.
        """
        return bool(self._ignored) and any(
            fold(class_name(name)) in self._ignored and fold(name) not in self._mapped
            for name in _names_or_none(value)[:1]
        )


class Enums:
    """Reads `Status` and `Type`, under the settings ENUM_NAMES and ENUM_NUMBERS."""

    def __init__(
        self, names: Mapping[str, Mapping[str, str]], numbers: Mapping[str, Mapping[int, str]]
    ) -> None:
        for field in names.keys() - _ENUMS.keys():
            raise WrongMapping("ENUM_NAMES", f"there is no enum {field!r}", _ENUMS)
        self._names = {field: _enum_names(field, names.get(field, {})) for field in _ENUMS}
        self._numbers = numbers

    def read(self, value: object, field: str) -> str:
        """Return our name for the value, in any letter case. A number must be in ENUM_NUMBERS."""
        names = self._names[field]
        if isinstance(value, str) and (name := names.get(fold(value))):  # The usual case.
            return name
        found = required(value, field)
        if SMALL_NUMBER.fullmatch(found):
            if int(found) not in self._numbers.get(field, ()):
                detail = f"{field}{quoted(found)} is a number that ENUM_NUMBERS does not name"
                raise Flawed(detail, Code.UNKNOWN_ENUM)
            found = self._numbers[field][int(found)]
        if (name := names.get(fold(found))) is None:
            known = ", ".join(dict.fromkeys(names.values()))
            detail = f"{field}{quoted(found)} is not one of {known}, and not in ENUM_NAMES"
            raise Flawed(detail, Code.UNKNOWN_ENUM)
        return name


def type_names(value: object) -> list[str]:
    """Return the names in an EventType, each with its namespace and without its assembly.

    MassTransit lists a class and then its interfaces, in an array or joined by semicolons.
    """
    names = value if isinstance(value, list) and value else [value]
    return [
        _less_assembly(each) for name in names for each in required(name, "EventType").split(";")
    ]


def class_name(name: str) -> str:
    """Return the bare class name from `A.B.Name`, `A.B+Name` or `urn:message:A.B:Name`."""
    return re.split(r"[.:+]", name)[-1].strip()


def _less_assembly(name: str) -> str:
    return name.partition(",")[0].strip()


def _names_or_none(value: object) -> list[str]:
    try:
        return type_names(value)
    except Flawed:
        return []


def _enum_names(field: str, mapped: Mapping[str, str]) -> dict[str, str]:
    """Return our name for each folded value of an enum. Only `Type` can get new values."""
    own = {fold(name): name for name in _ENUMS[field]}
    for name, meant in mapped.items():
        if not name.strip():
            raise WrongMapping("ENUM_NAMES", f"{field} has a blank name")
        if SMALL_NUMBER.fullmatch(name):
            raise WrongMapping("ENUM_NAMES", f"{field} {name!r} belongs in ENUM_NUMBERS")
        if field == "Type" and _NEW_TYPE.fullmatch(meant):
            own.setdefault(fold(meant), meant)
        if fold(meant) not in own:
            choices = [
                *_ENUMS[field],
                *(["a new word of up to 32 letters"] if field == "Type" else []),
            ]
            raise WrongMapping("ENUM_NAMES", f"{field} {name!r} cannot mean {meant!r}", choices)
    return own | _by_folded_name("ENUM_NAMES", [(k, own[fold(v)]) for k, v in mapped.items()])


def _by_folded_name(setting: str, pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    folded: dict[str, str] = {}
    for name, meant in pairs:
        if folded.setdefault(fold(name.strip()), meant) != meant:
            raise WrongMapping(setting, f"{name!r} is there in two spellings, with two meanings")
    return folded
