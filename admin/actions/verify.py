"""Compares PIN with an export, previews what applying it would do, and repairs through the ordinary rules."""

from collections import Counter, deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import reduce
from operator import attrgetter
from typing import Any, NamedTuple, get_args
from uuid import UUID

from sqlalchemy import Connection

from admin.actions.export_store import Difference, ExportStore, Item
from bridge import intake
from db import aggregates, entities, replicas, schema, verifications
from db.bulk import assuming, now
from db.engine import transaction
from db.errors import Refused
from db.pin_columns import PinColumns
from db.previews import Effects, Preview
from db.setup import adoption, takeover
from db.setup.takeover import BlocksBy
from db.tables import identity
from domain.changes import LOSSES
from domain.drift import DriftKind, drift, may_be_refused
from domain.entries import Arrival, Entry
from domain.events import AGGREGATE_TYPES, NIL, AggregateType
from domain.preview import is_routine
from domain.records import Record
from domain.status import RESTRICTED, AggregateState
from runtime.errors import Failure
from runtime.lifecycle import tune_garbage_collector
from runtime.settings import Reading

IDS_AT_ONCE = 10_000
PAGES_AHEAD = 2
_NEW, _VERSION = AggregateState(), attrgetter("event.version")

Notify = Callable[[str], None]


class _Page(NamedTuple):
    """Some aggregates of the export, with what PIN has of them."""

    items: Mapping[UUID, list[Item]]
    rows: Mapping[UUID, Any]
    states: Mapping[UUID, AggregateState]
    settled: Collection[UUID]  # Those that have not changed since Talent was asked.
    assumed: Collection[UUID]  # Those whose block by PIN is only what `migrate` assumed.
    companies: Collection[UUID]  # The users' companies that are Talent's replicas.


class Comparison:
    """Holds one run of `verify`. The items are `live` if they are Talent's present state, from its API."""

    def __init__(
        self,
        repairable: bool,
        only: Collection[UUID],
        live: bool,
        blocks_by: BlocksBy,
        notify: Notify,
    ) -> None:
        self.repairable, self.only, self.notify = repairable, only, notify
        self._unmigrated: PinColumns | None = None  # How to read a database before `migrate`.
        with transaction(scans=True, any_revision=True) as connection:
            self.began = now(connection) if live else None
            self.is_migrated = repairable or schema.has_table(connection, schema.REVISION_TABLE)
            if self.is_migrated:
                schema.require_current(connection)
            else:
                self._unmigrated = _as_if_migrated(connection, blocks_by, notify)
        tune_garbage_collector()
        self._store, self._preview = ExportStore(), Preview()
        self._waiting: dict[UUID, Difference] = {}  # These users' effects depend on other users.
        self._losing: dict[AggregateType, set[UUID]] = {"Tenant": set(), "User": set()}
        self.found: Counter[str] = Counter(dict.fromkeys(get_args(DriftKind), 0))
        self.effects: Counter[str] = Counter()
        self.adopted_blocks = 0

    def close(self) -> None:
        self._store.close()

    def add(self, batch: Sequence[Arrival]) -> None:
        self._store.add(batch, keep_records=self.repairable)

    def differences(self) -> Iterator[Difference]:
        """Yield the differences, and record the run if it covered everyone. Call after the last `add`."""
        for kind in AGGREGATE_TYPES:
            for page in self._pages(kind):
                self._store.add_differences(self._compare(kind, page))
            self._add_absent(kind)
        for key, effects in self._preview.finish():
            self._waiting[key].effects = effects
        self._store.add_differences(self._waiting.values())
        for each in self._store.differences():
            self.found[each.drift] += 1
            self.adopted_blocks += each.adopted_block
            for effect in each.effects:
                self.effects[effect] += 1
                is_held_user = (effect, each.aggregate_type) == ("held", "User")
                if (effect in LOSSES or is_held_user) and "created" not in each.effects:
                    self._losing[each.aggregate_type].add(each.external_id)
            yield each
        if self.is_migrated and not self.only:
            self._record()

    @contextmanager
    def _reading(self, scans: bool = False) -> Iterator[Connection]:
        """Open a transaction that reads rows and states from one snapshot, since workers commit meanwhile."""
        pin = self._unmigrated
        with (
            transaction(one_snapshot=True, scans=scans, any_revision=bool(pin)) as connection,
            assuming(connection, pin) if pin else nullcontext(),
        ):
            yield connection

    def _pages(self, kind: AggregateType) -> Iterator[_Page]:
        """Yield the export's pages. PostgreSQL works on the next ones while the caller compares one."""
        loading: deque[Future[_Page]] = deque()
        with ThreadPoolExecutor(PAGES_AHEAD) as threads:
            for items in self._store.pages(kind):
                loading.append(threads.submit(self._load, kind, items))
                if len(loading) > PAGES_AHEAD:
                    yield loading.popleft().result()
            yield from (each.result() for each in loading)

    def _load(self, kind: AggregateType, items: Mapping[UUID, list[Item]]) -> _Page:
        with self._reading() as connection:
            rows: Mapping[UUID, Any] = entities.of_type(kind).read(connection, items)
            states, began = aggregates.read(connection, kind, items), self.began
            settled = verifications.unchanged_since(connection, kind, items, began) if began else ()
            restricted = [key for key, row in rows.items() if row.status in RESTRICTED]
            assumed = takeover.blocked_by_adoption(connection, kind, restricted)
            employers = {getattr(row, "company_id", None) or NIL for row in rows.values()}
            companies = replicas.related_rows(connection, employers, (), ()).companies
        return _Page(items, rows, states, settled, assumed, companies)

    def _compare(self, kind: AggregateType, page: _Page) -> list[Difference]:
        """Return the differences of a page, less those whose effects are not known yet."""
        found: dict[UUID, Difference] = {}
        tried: dict[UUID, list[Item]] = {}  # The items that a repair would apply.
        entries: dict[UUID, list[Entry]] = {}  # Those of them that may have an effect.
        for key, items in page.items.items():
            row, state = page.rows.get(key), page.states.get(key, _NEW)
            items.sort(key=_VERSION)
            due, is_plain = [], True
            for item in items:
                event = item.event
                if differs := drift(event, row, state, key in page.settled):
                    versions = (event.version, row and row.replica_version)
                    found[key] = Difference(differs.kind, kind, key, *versions, differs.fields)
                if (
                    differs.kind != "ahead"
                    if differs
                    else may_be_refused(event, row, state, page.companies)
                ):
                    due.append(item)
                    is_plain = is_plain and is_routine(event, row, state, page.companies)
            if due:
                tried[key] = due
            if not is_plain:
                entries[key] = [each.as_repair for each in due]

        effects: dict[UUID, Effects] = {}
        if entries:
            with self._reading() as connection:
                effects = self._preview.add(connection, kind, entries, page.rows, page.states)
            self._preview.forget_numbers_but(self._store.shared_numbers)
        for key in entries:
            if key not in found and effects.get(key, True):
                versions = (tried[key][-1].event.version, page.rows[key].replica_version)
                found[key] = Difference("behind", kind, key, *versions)
        if self.repairable:
            self._store.add_repairs(each for key in tried if key in found for each in tried[key])
        for key in page.assumed:
            events = [each.event for each in page.items[key]]
            if reduce(AggregateState.after, events, page.states.get(key, _NEW)).status == "Active":
                versions = (events[-1].version, page.rows[key].replica_version)
                found.setdefault(key, Difference("adopted", kind, key, *versions))
                found[key].adopted_block = True
        for key in entries.keys() & found.keys():
            if key in effects:
                found[key].effects = effects[key]
            else:
                self._waiting[key] = found.pop(key)
        return list(found.values())

    def _add_absent(self, kind: AggregateType) -> None:
        """Add a difference for each live replica that the export does not have."""
        after = NIL
        while True:
            with self._reading() as connection:
                live = verifications.live_replicas(connection, kind, self.only, after, IDS_AT_ONCE)
            if not live:
                return
            absent = self._store.lacks(kind, live)
            self._store.add_differences(
                Difference("absent", kind, UUID(bytes=it), None, live[it]) for it in absent
            )
            after = UUID(bytes=max(live))

    def _record(self) -> None:
        try:
            with transaction() as connection:
                verifications.add(connection, +self.found)
        except Refused as refusal:  # Reading is all that a preview needs.
            self.notify(f"This run is not recorded in the metrics: {refusal}.")

    def people_losing_access(self) -> int:
        """Count the users whom a repair would lock out, directly or through their company.

        A held change counts too, since the size of a mass change is what should stop the operator.
        """
        with self._reading(scans=True) as connection:
            return verifications.count_usable_users(
                connection, self._losing["User"], self._losing["Tenant"]
            )

    def repairs(self, settings: Reading) -> Iterator[list[Arrival]]:
        """Yield the items that differ. Each keeps its EventId, so it replaces its own dead letter."""
        read = intake.reader(settings)
        for page in self._store.repairs():
            yield [read(Record.unpack(each), "import", "correction") for each in page]


def _as_if_migrated(connection: Connection, blocks_by: BlocksBy, notify: Notify) -> PinColumns:
    """Return how to read an unmigrated database. Refuse one whose rows would be misread."""
    pin = adoption.wanted_columns(connection)
    plan = adoption.plan(connection, (identity.companies, identity.users), pin)
    if plan.misreadings:
        raise Failure("\n  - ".join(["PIN's rows would be misread:", *plan.misreadings]))
    notify("The database is not migrated. This is how it would compare after `migrate`.")
    if plan.problems:
        notify("\n  - ".join(["`migrate` will ask for these to be mended first:", *plan.problems]))
    return takeover.as_if_migrated(connection, pin, blocks_by)
