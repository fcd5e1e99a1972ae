"""Creates, adopts or upgrades the schemas: one transaction for each database."""

from collections.abc import Sequence

from sqlalchemy import Connection, MetaData

from db import incidents, schema
from db.bulk import run
from db.engine import has_news_database, transaction
from db.setup import adoption
from db.tables import identity, ops, sync
from news import tables as news
from runtime.errors import Failure

_IDENTITY, _NEWS = (identity.metadata, sync.metadata), (news.metadata,)


def migrate() -> list[str]:
    """Returns what it did to PIN's own tables, if anything."""
    with transaction(lock_seconds=3_600, scans=True) as connection:
        said = bring_up_to_date(connection, _IDENTITY if has_news_database() else _IDENTITY + _NEWS)
    if has_news_database():
        with transaction(news=True, lock_seconds=3_600, scans=True) as connection:
            bring_up_to_date(connection, _NEWS)
            incidents.number_as_news(connection)
    return said


def bring_up_to_date(
    connection: Connection, parts: Sequence[MetaData] = _IDENTITY + _NEWS
) -> list[str]:
    """A database of an earlier release takes the migrations. What is new is made as it is declared."""
    # Several replicas of a deployment may all migrate as they start.
    run(connection, "SELECT pg_advisory_xact_lock(hashtext('talent-sync migrate'))")
    if problem := encoding_problem(connection):
        raise Failure(f"{problem}: make a UTF8 database, and move the data there with pg_dump")
    revision = schema.revision(connection)
    is_outdated = revision not in (None, schema.REVISION)
    if is_outdated:
        schema.run_alembic(connection, stamp=False)
    new: list[MetaData] = [] if revision else [ops.metadata]
    if sync.metadata in parts and not (revision and schema.has_table(connection, "sync.queue")):
        new += _IDENTITY
    if news.metadata in parts and not (
        revision and schema.has_table(connection, "news.seen_messages")
    ):
        new += _NEWS
    said = _create(connection, new)
    if revision is None:
        schema.run_alembic(connection, stamp=True)
    if schema.has_table(connection, "sync.queue"):
        schema.run_script(connection, "functions.sql")
        if is_outdated or sync.metadata in new:
            schema.run_script(connection, "triggers.sql")
    return said


def encoding_problem(connection: Connection) -> str | None:
    encoding = run(connection, "SHOW server_encoding").scalar()
    return (
        None
        if encoding == "UTF8"
        else f"the database's encoding is {encoding}, which cannot hold every name"
    )


def _create(connection: Connection, parts: list[MetaData]) -> list[str]:
    there = [
        table
        for part in parts
        for table in part.sorted_tables
        if schema.has_table(connection, table.fullname)
    ]
    problems = [
        f"{table.fullname} exists, and is not the sync's"
        for table in there
        if table not in adoption.TABLES
    ]
    if adopted := [table for table in there if table in adoption.TABLES]:
        problems += adoption.column_problems(connection) + adoption.row_problems(connection)
    if problems:
        raise Failure(
            "\n  - ".join(["nothing was changed, since the sync cannot work with this:", *problems])
        )
    said = [line for table in adopted for line in adoption.adopt(connection, table)]
    for part in parts:
        if not run(connection, "SELECT to_regnamespace(:name)", name=part.schema).scalar():
            run(connection, f"CREATE SCHEMA {part.schema}")
        part.create_all(connection)
    if adopted and (restricted := adoption.take_over_replicas(connection)):
        said.append(
            f"{restricted:,} of Talent's rows are blocked or archived, and stay so until PIN lifts that too: "
            "see docs/deployment.md."
        )
    return said
