"""Finds the fields in a payload, under their canonical names or where FIELDS says that they are."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from domain.events import FIELDS, AggregateType, Mismatch
from domain.wire.spelling import Flawed, WrongMapping, fold, masked, members

_ALIASES = {"LogoFileId": ["Logo"], "PhoneNumber": ["Phone"]}
_DEEPEST = 8  # An unknown object at this depth counts as one member.


class Layout:
    """Describes the payloads of one aggregate type. A *path* is a dotted name, such as `Name.Surname`."""

    def __init__(
        self,
        kind: AggregateType,
        mapped: Mapping[str, str | Sequence[str]],
        ignored: Collection[str],
    ) -> None:
        self.sources = _sources(kind, mapped)
        # These fields have several paths to try.
        self._choices = [
            (fold(field), [fold(path) for path in paths])
            for field, paths in self.sources.items()
            if len(paths) > 1
        ]
        paths = [path for each in self.sources.values() for path in each]
        paths += [_checked(path, "IGNORED_FIELDS") for path in ignored]
        self._ignored = {fold(path) for path in ignored}
        self._leaves = {fold(path) for path in paths}
        # For each object on the way to a leaf, outermost first: its members' exact spellings.
        self._objects: dict[str, dict[str, str]] = {}
        for names in (path.split(".") for path in paths):
            for depth, name in enumerate(names):
                exact = self._objects.setdefault(fold(".".join(names[:depth])), {})
                exact.setdefault(fold(name), name)
        self._names = {
            f"{outer}.{folded}".lstrip("."): name
            for outer, exact in self._objects.items()
            for folded, name in exact.items()
        }
        self._exact = self._objects.pop("")
        self._known = self._leaves | self._objects.keys()

    def read(self, payload: Any) -> tuple[dict[str, Any], Mismatch | None]:
        """Return the payload's values by their fields' folded names, and any members that we do not know.

        A field that was left out has no entry, and an explicit null is None.
        """
        found = members(payload, "Payload", self._exact)
        for path in self._objects:
            if path in found:
                self._unpack(path, found)
        unknown = () if self._known.issuperset(found) else tuple(self._unknown(payload))
        chosen: dict[str, Any] = {}
        for field, paths in self._choices:
            for path in paths:
                if path in found and chosen.get(field) is None:
                    chosen[field] = found[path]
        found |= chosen
        if not unknown:
            return found, None
        absent = tuple(field for field in self.sources if fold(field) not in found)
        return found, Mismatch(tuple(dict.fromkeys(unknown)), absent)

    def outer_names(self, *fields: str) -> set[str]:
        """Return the folded names of the payload's own members that may hold these fields."""
        paths = (path for field in fields for path in self.sources.get(field, ()))
        return {fold(path.partition(".")[0]) for path in paths}

    def _unpack(self, path: str, found: dict[str, Any]) -> None:
        """Replace the object at `path` with its members. A null or a flaw holds for all of them."""
        value = found[path]
        if path in self._leaves and value is not None and not isinstance(value, dict):
            return  # One producer's `Email` is text, and another's is an object with an `Address`.
        if value is not None:
            del found[path]
            try:
                for name, member in members(value, self._names[path], self._objects[path]).items():
                    found[f"{path}.{name}"] = member
                return
            except Flawed as error:
                value = error
        for leaf in self._leaves:
            if leaf.startswith(f"{path}."):
                found.setdefault(leaf, value)

    def _unknown(self, value: dict[str, Any], path: str = "", shown: str = "") -> Iterator[str]:
        """Yield the paths of the unknown members, with any name masked that may be personal data."""
        for name, member in value.items():
            own, is_object = path + fold(name), isinstance(member, dict)
            if own in self._known and not is_object:
                continue
            if own in self._ignored or name.startswith(("$", "_")):
                continue
            if is_object and member and path.count(".") < _DEEPEST:
                yield from self._unknown(member, f"{own}.", f"{shown}{masked(name)}.")
            elif own not in self._known:
                yield shown + masked(name)


def _sources(
    kind: AggregateType, mapped: Mapping[str, str | Sequence[str]]
) -> dict[str, list[str]]:
    """Return the paths to try for each field: its own mapping, its object's, and the canonical ones."""
    names = [*FIELDS[kind], *{field.partition(".")[0] for field in FIELDS[kind] if "." in field}]
    given = {}
    for name, paths in mapped.items():
        if name not in names:
            raise WrongMapping("FIELDS", f"{kind} has no field {name!r}", names)
        listed = [paths] if isinstance(paths, str) else paths or [""]
        given[name] = [_checked(path, "FIELDS", f" for {kind}'s {name}") for path in listed]
    sources = {}
    for field in FIELDS[kind]:
        outer, _, inner = field.rpartition(".")
        in_object = [f"{path}.{inner}" for path in given.get(outer, ())]
        sources[field] = [*given.get(field, ()), *in_object, field, *_ALIASES.get(field, ())]
    return sources


def _checked(path: str, setting: str, purpose: str = "") -> str:
    if not all(name and name == name.strip() for name in path.split(".")):
        raise WrongMapping(setting, f"{path!r}{purpose} is not a path such as Name.Surname")
    return path
