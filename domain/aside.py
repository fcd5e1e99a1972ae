"""The set-aside entries of one aggregate, while a task decides."""

from collections import defaultdict
from collections.abc import Iterable
from uuid import UUID

from domain.events import NIL, Event
from domain.inbox import Entry


class Aside:
    """An aggregate can have thousands of dead letters, but few readable ones."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        self._by_event_id: dict[UUID, dict[int, Entry]] = defaultdict(dict)
        self._readable: dict[int, Entry] = {}
        for entry in entries:
            self.add(entry)

    def add(self, entry: Entry) -> None:
        self._by_event_id[entry.event.id][entry.id] = entry
        if entry.event.is_readable:
            self._readable[entry.id] = entry

    def remove(self, entry: Entry) -> bool:
        self._readable.pop(entry.id, None)
        return self._by_event_id[entry.event.id].pop(entry.id, None) is not None

    def readable(self) -> list[Entry]:
        return list(self._readable.values())

    def held_deletions(self) -> list[Entry]:
        return [each for each in self._readable.values() if each.is_held_deletion]

    def newest_snapshot(self) -> Event | None:
        snapshots = [each.event for each in self._readable.values() if each.event.is_snapshot]
        return max(snapshots, key=lambda event: event.version, default=None)

    def resent_as(self, event: Event) -> list[Entry]:
        same = self._by_event_id.get(event.id) if event.id != NIL else None
        return [each for each in same.values() if each.is_dead_letter] if same else []
