"""Creates, adopts or upgrades the schemas, without keeping PIN's sign-ins waiting for a lock."""

import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial

from psycopg.errors import DeadlockDetected
from sqlalchemy import Connection, MetaData, Table

from db import incidents, reading_settings, schema, sequences
from db.bulk import assuming, lock, run
from db.engine import has_news_database, transaction
from db.errors import Locked, Refused
from db.pin_columns import PinColumns
from db.setup import adoption, catalog, checks, takeover
from db.setup.adoption import Change, Plan
from db.setup.fit import PINS_TABLES, SEE_MANUAL
from db.tables import identity, ops, sync
from news import tables as news
from runtime.errors import Failure

_IDENTITY, _NEWS = (identity.metadata, sync.metadata), (news.metadata,)
# A statement that waits for a table's lock makes every later reader wait behind it. So `migrate` waits
# only this long for each of PIN's four tables, lets go of everything, and tries again.
LOCK_SECONDS, PAUSE_SECONDS, PATIENCE_SECONDS = 0.3, 1, 3_600


@dataclass(frozen=True)
class Options:
    dry_run: bool = False
    add_columns: bool = False
    blocks_by: takeover.BlocksBy = "both"
    subscribers_ready: bool = False


def migrate(options: Options, notify: Callable[[str], None]) -> list[str]:
    """Migrate every database, and return what was done to PIN's own tables, or in a dry run would be."""
    parts = _IDENTITY if has_news_database() else _IDENTITY + _NEWS
    notes = _once_unlocked(lambda connection: _prepare_upgrade(connection, options), notify)
    notes += _once_unlocked(lambda connection: bring_up_to_date(connection, parts, options), notify)
    if has_news_database():
        notes += _once_unlocked(lambda it: _migrate_news(it, options), notify, news=True)
    return notes


def _once_unlocked(
    step: Callable[[Connection], list[str]], notify: Callable[[str], None], news: bool = False
) -> list[str]:
    """Run the step in a transaction, and again for as long as it cannot have its locks."""
    deadline, has_told = time.monotonic() + PATIENCE_SECONDS, False
    while True:
        try:
            with transaction(
                news=news, lock_seconds=LOCK_SECONDS, scans=True, any_revision=True
            ) as connection:
                return step(connection)
        except Refused as refusal:
            is_lock = isinstance(refusal, Locked) or refusal.sqlstate == DeadlockDetected.sqlstate
            if not is_lock or time.monotonic() > deadline:
                raise
        if not has_told:
            notify("Waiting for another transaction to let go of the tables. See pg_stat_activity.")
        has_told = True
        time.sleep(PAUSE_SECONDS)


def _prepare_upgrade(connection: Connection, options: Options) -> list[str]:
    """Change PIN's tables ahead of an upgrade from format 2, so that its long copying need not lock them."""
    if not options.dry_run:
        lock(connection, "migrate")
    if schema.revision(connection) != "0002" or not schema.has_table(connection, "sync.inbox"):
        return []
    pin = adoption.wanted_columns(connection)
    plan = adoption.plan(connection, PINS_TABLES, pin, options.add_columns, thorough=False)
    _refuse_problems(connection, plan, options, is_upgrade=True)
    if options.dry_run:
        return _describe(connection, plan, [], dry_run=True)
    _lock(connection, plan.changes)
    adoption.carry_out(connection, plan.changes, pin)
    return []


def _migrate_news(connection: Connection, options: Options) -> list[str]:
    notes = bring_up_to_date(connection, _NEWS, options)
    if not options.dry_run:
        incidents.number_as_news(connection)
    return notes


def bring_up_to_date(
    connection: Connection,
    parts: Sequence[MetaData] = _IDENTITY + _NEWS,
    options: Options = Options(),
) -> list[str]:
    """Upgrade an earlier release's schemas, create the missing tables, and adopt those that PIN has."""
    if not options.dry_run:
        lock(connection, "migrate")  # Several replicas of a deployment may migrate as they start.
    if problem := checks.encoding_problem(connection):
        raise Failure(f"{problem}: make a UTF8 database, and move the data there with pg_dump")
    revision, has_identity = schema.revision(connection), sync.metadata in parts
    if is_outdated := revision not in (None, schema.REVISION):
        _refuse_problems(connection, Plan(), options, is_upgrade=True)
        if options.dry_run:
            return [f"Would upgrade the schemas from revision {revision} to {schema.REVISION}."]
        schema.run_alembic(connection, stamp=False)

    has_table = partial(schema.has_table, connection)
    new: list[MetaData] = [] if revision else [ops.metadata]
    for group, telltale in ((_IDENTITY, "sync.queue"), (_NEWS, "news.seen_messages")):
        if group[0] in parts and not (revision and has_table(telltale)):
            new += group
    is_first = sync.metadata in new
    pin = adoption.wanted_columns(connection) if has_identity else PinColumns()
    existing = [it for part in new for it in part.sorted_tables if has_table(it.fullname)]
    is_adoption = any(table in PINS_TABLES for table in existing)
    is_remapped = has_identity and not is_first and adoption.is_remapped(connection, pin)
    tables = [table for part in parts for table in part.sorted_tables]
    thorough = bool(existing) or is_remapped
    plan = adoption.plan(connection, tables, pin, options.add_columns, thorough)
    plan.problems += [
        f"{table.fullname} exists, and is not the sync's"
        for table in existing
        if not adoption.may_adopt(table)
    ]
    _refuse_problems(connection, plan, options)
    notes = _describe(connection, plan, existing, options.dry_run)
    if is_adoption:
        notes += _describe_replicas(connection, pin, options)
    if options.dry_run:
        notes += [f"Would create the missing tables of the schema {part.schema}." for part in new]
        return [*notes, "Would record the new COLUMNS and STAMPS."] if is_remapped else notes

    _lock(connection, plan.changes)
    _create(connection, new, stamp=revision is None)
    if has_identity:
        if is_remapped or (is_first and (pin.columns or pin.stamps)):
            reading_settings.save(connection, "migrate", asdict(pin))
        if is_outdated or is_first:
            adoption.run_script(connection, "storage.sql", pin)
        adoption.carry_out(connection, plan.changes, pin)
        adoption.run_script(connection, "functions.sql", pin)
        with assuming(connection, pin):
            if is_adoption:
                new_counters = [each.table for each in plan.changes if each.column == "version"]
                takeover.adopt(connection, options.blocks_by, new_counters)
            elif taken := takeover.catch_up(connection):
                notes.append(f"Took over {taken:,} rows that an older sync has written since.")
    else:
        adoption.execute(connection, *(each.statement for each in plan.changes))
    adoption.run_script(connection, "sequences.sql", pin)
    sequences.catch_up(connection)
    return notes


def _refuse_problems(
    connection: Connection, plan: Plan, options: Options, is_upgrade: bool = False
) -> None:
    """Raise a Failure that lists the plan's problems, and the subscribers that its changes would stop."""
    problems = list(plan.problems)
    ours = {name for part in (*_IDENTITY, ops.metadata) for name in part.tables}
    publications = [] if options.subscribers_ready else catalog.publications(connection)
    for name, table, listed in publications:
        needed = "".join(
            f"\n      {each.statement};"
            for each in plan.changes
            if each.table == table and each.column and (listed is None or each.column in listed)
        )
        if needed or (is_upgrade and table in ours and listed is None):
            problems.append(
                f"the publication {name} has {table}, and its subscribers would stop. Change them first "
                f"({SEE_MANUAL}), and then give --subscribers-ready.{needed}"
            )
    if problems:
        heading = "nothing was changed, since the sync cannot work with this:"
        raise Failure("\n  - ".join([heading, *problems]))


def _describe(connection: Connection, plan: Plan, adopted: list[Table], dry_run: bool) -> list[str]:
    """Return a note for each existing table that changes, and the plan's warnings."""
    names = {table.fullname for table in adopted}
    notes = []
    for table in dict.fromkeys([*sorted(names), *(each.table for each in plan.changes)]):
        if schema.has_table(connection, table):
            verbs = ("Would adopt", "Adopted") if table in names else ("Would change", "Changed")
            steps = "".join(f"\n  {each.says}" for each in plan.changes if each.table == table)
            notes.append(f"{verbs[not dry_run]} {table}{':' if steps else '.'}{steps}")
    return notes + plan.warnings


def _describe_replicas(connection: Connection, pin: PinColumns, options: Options) -> list[str]:
    with assuming(connection, takeover.as_if_migrated(connection, pin, options.blocks_by)):
        total, blocked = takeover.count_replicas(connection)
    notes = [f"{'Would take' if options.dry_run else 'Took'} over {total:,} of Talent's rows."]
    if blocked:
        notes.append(
            f"{blocked:,} of Talent's rows are blocked or archived, and stay so until PIN lifts that too. "
            f"`talent-sync verify` lists those whom Talent does not block: {SEE_MANUAL}."
        )
    return notes


def _lock(connection: Connection, changes: Sequence[Change]) -> None:
    """Lock the tables that will change, before any slow work. Those of a sign-in come last."""
    pins = [table.fullname for table in PINS_TABLES]
    tables = sorted({each.table for each in changes}, key=lambda name: (name in pins, name))
    if locked := [name for name in tables if schema.has_table(connection, name)]:
        adoption.execute(connection, f"LOCK {', '.join(locked)}")


def _create(connection: Connection, parts: list[MetaData], stamp: bool) -> None:
    for part in parts:
        if not run(connection, "SELECT to_regnamespace(:name)", name=part.schema).scalar():
            run(connection, f"CREATE SCHEMA {part.schema}")
        part.create_all(connection)
    if stamp:
        schema.run_alembic(connection, stamp=True)
