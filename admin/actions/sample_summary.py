"""Sums up what the reader does not know in a sample, and drafts the settings that would fit it."""

import json
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from bridge import intake
from domain.events import FIELDS, AggregateType, Code, Event
from domain.records import Record
from domain.wire import guesses, spelling
from domain.wire.guesses import NO_GUESS
from domain.wire.reader import payload_of
from domain.wire.spelling import Flawed, fold
from domain.wire.vocabulary import SMALL_NUMBER, Meaning, class_name, type_names
from runtime.settings import PREFIX, Reading

_MASK = "*"


class SampleSummary:
    def __init__(self, settings: Reading, values: bool) -> None:
        """With `values`, show even those event types and enum values that may be personal data."""
        self.settings, self.reader = settings, intake.event_reader(settings)
        self.shown = str if values else spelling.masked
        self.event_types: Counter[str] = Counter()
        self.meanings: dict[str, str] = {}  # A guess for each of the unknown event types.
        self.enum_values: Counter[tuple[str, str]] = Counter()
        self.members: Counter[tuple[AggregateType, str]] = Counter()
        self.came: dict[AggregateType, set[str]] = {}  # The fields that some snapshot had.
        self.paths: dict[tuple[AggregateType, str], list[str]] = defaultdict(list)  # Guesses too.

    def add(self, record: Record, event: Event) -> None:
        """Note what is unknown in the record. Read an unknown event as what it probably is."""
        kind, is_sound = event.aggregate_type, not (event.flaw or event.mismatch)
        if is_sound and event.is_snapshot and self.came.get(kind) == set(FIELDS[kind]):
            return  # A second reading would find nothing new.
        with suppress(Flawed):  # The record's own line says what is wrong.
            parts = self.reader.envelope(record)
            event_type = parts.get("eventtype")
            if self.reader.types.is_ignored(event_type):
                return
            if meaning := self.reader.types.meaning(event_type) or self._guess(event_type, record):
                self._add_payload(meaning, payload_of(parts))

    def _guess(self, event_type: object, record: Record) -> Meaning | None:
        full_name = type_names(event_type)[0]
        bare_name = class_name(full_name)
        name = bare_name if guesses.aggregate_type(bare_name) else full_name
        aggregate = guesses.aggregate_type(name) or record.aggregate_type
        kind = guesses.kind(bare_name)
        self.event_types[self.shown(name)] += 1
        meaning = (aggregate, kind) if aggregate and kind else None
        self.meanings[self.shown(name)] = f"{aggregate}{kind}Event" if meaning else NO_GUESS
        return meaning

    def _add_payload(self, meaning: Meaning, payload: object) -> None:
        aggregate, kind = meaning
        found, mismatch = self.reader.layouts[aggregate].read(payload)
        fields = list(FIELDS[aggregate]) if kind == "Upserted" else ["Id", "Version"]
        if mismatch:
            self.members.update((aggregate, path) for path in mismatch.unknown)
            unknown = [path for path in mismatch.unknown if _MASK not in path]
            for field in (each for each in fields if each in mismatch.absent):
                paths = self.paths[aggregate, field]
                likeliest = guesses.paths_of(aggregate, field, unknown)[:1]
                paths += [each for each in likeliest if each not in paths]
        if kind == "Upserted":
            self.came.setdefault(aggregate, set()).update(f for f in fields if fold(f) in found)
            for field in {"Status", "Type"}.intersection(fields):
                self._add_enum_value(field, found.get(fold(field)))

    def _add_enum_value(self, field: str, value: object) -> None:
        try:
            self.reader.enums.read(value, field)
        except Flawed as error:
            if error.flaw.code == Code.UNKNOWN_ENUM:
                text = spelling.required(value, field)
                is_number = SMALL_NUMBER.fullmatch(text) and spelling.quoted(text)
                self.enum_values[field, text if is_number else self.shown(text)] += 1

    def lines(self) -> Iterator[str]:
        """Yield the findings, and then the settings as lines of a .env file."""
        findings = {
            "Unknown event types": [f"{name} ({n})" for name, n in self.event_types.items()],
            "Unknown enum values": [f"{' '.join(of)} ({n})" for of, n in self.enum_values.items()],
            "Unknown members": [f"{' '.join(of)} ({n})" for of, n in self.members.items()],
            "Fields that never came": [
                f"{kind} {field}"
                for kind, came in self.came.items()
                for field in FIELDS[kind]
                if field not in came
            ],
        }
        if any(findings.values()):
            yield ""
            yield from (
                f"{title}: {', '.join(found)}" for title, found in findings.items() if found
            )
        if draft := list(self._draft()):
            yield ""
            yield "Start from these settings. Check each guess with Talent, and validate again."
            yield from draft

    def _draft(self) -> Iterator[str]:
        """Yield each setting that needs more entries, whole, under a comment for each new entry."""
        settings: dict[str, Any] = self.settings.model_dump(mode="json")
        comments = defaultdict(list)

        def guess(setting: str, entries: dict[str, Any], name: str, meant: str, about: str) -> None:
            entries[name] = meant
            undecided = f"No guess for {about}: replace the {NO_GUESS}"
            comments[setting].append(
                undecided if meant == NO_GUESS else f"Guess: {about} is {meant}"
            )

        for name, meant in self.meanings.items():
            if name != _MASK:
                guess("event_types", settings["event_types"], name, meant, name)
        if NO_GUESS in settings["event_types"].values():
            comments["event_types"].append(
                "A type that PIN does not need goes in IGNORED_EVENT_TYPES"
            )
        for field, value in self.enum_values:
            if value != _MASK:
                setting = "enum_numbers" if SMALL_NUMBER.fullmatch(value) else "enum_names"
                meant = guesses.enum_value(field, value) if setting == "enum_names" else NO_GUESS
                entries = settings[setting].setdefault(field, {})
                guess(setting, entries, value, meant, f"{field} {value}")
        for (kind, field), paths in self.paths.items():
            if paths:
                entries = settings["fields"].setdefault(kind, {})
                old = entries.get(field, [])
                every = [*([old] if isinstance(old, str) else old), *paths]
                entries[field] = every if len(every) > 1 else every[0]
                comments["fields"].append(f"Guess: {kind} {' or '.join(paths)} is {field}")
        mapped = {(kind, path) for (kind, _), paths in self.paths.items() for path in paths}
        unmapped = {path for kind, path in self.members if (kind, path) not in mapped}
        for path in sorted({each.partition(f".{_MASK}")[0] for each in unmapped}):
            if _MASK not in path:
                settings["ignored_fields"].append(path)
                comments["ignored_fields"].append(f"Guess: PIN does not need {path}")

        for setting, lines in comments.items():
            yield from (f"# {line}." for line in lines)
            value = json.dumps(settings[setting], ensure_ascii=False)
            yield f"{PREFIX}{setting.upper()}={shlex.quote(value)}"
