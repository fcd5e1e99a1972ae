"""The id below which the queue or the outbox has no row, so that readers can start there.

Rows of both tables are deleted soon after they are added. While any snapshot is open, as during
`pg_dump`, PostgreSQL keeps the deleted rows, and a scan from the first id would visit them all.
"""

from sqlalchemy import Connection

from db.bulk import fetch, run

STEP = 100  # A floor moves by at least this many ids, so that its own row is rarely rewritten.
# A floor is worked out from zero this often, in case someone has set the ids' sequence back.
RECHECK_MINUTES = 10


def floor_of(table: str) -> str:
    """Return SQL for the table's floor."""
    return f"coalesce((SELECT floor FROM sync.floors WHERE name = '{table}'), 0)"


def last_id(table: str) -> str:
    """Return SQL for the highest id that the table has given out, committed or not."""
    return f"sync.last_id('{table}_id_seq')"


def raise_floor(connection: Connection, table: str, *parts: str) -> None:
    """Move the floor up to the lowest row that meets one of the conditions in `parts`.

    Ids become visible out of order. So the floor passes an id only when every transaction that was
    writing to the table when that id had been given out has ended. So each call notes the next id as
    the `candidate`, with the present writers, and a later call goes up to it once they are gone.
    This needs the sequence to keep PostgreSQL's default of `CACHE 1`.
    """
    query = f"""
        SELECT {last_id(table)} + 1, floor, candidate, writers,
            checked_at > now() - interval '{RECHECK_MINUTES} minutes'
        FROM (SELECT) one LEFT JOIN sync.floors ON name = :table
    """
    [(next_id, floor, candidate, earlier_writers, is_fresh)] = fetch(connection, query, table=table)
    if from_zero := not is_fresh or next_id < candidate:
        floor, candidate, earlier_writers = 0, 0, []
    elif next_id - floor < STEP:
        return

    # A writer takes this lock before it takes an id, and keeps it until its rows are visible.
    query = """
        SELECT virtualtransaction FROM pg_locks
        WHERE relation = to_regclass(:table) AND mode = 'RowExclusiveLock'
            AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
            AND pid IS DISTINCT FROM pg_backend_pid()
    """
    writers = [writer for (writer,) in fetch(connection, query, table=table)]
    if set(writers) & set(earlier_writers):
        return
    lowest = ", ".join(
        f"(SELECT id FROM {table} WHERE {part} AND id >= :floor ORDER BY id LIMIT 1)"
        for part in parts
    )
    statement = f"""
        INSERT INTO sync.floors AS old (name, floor, candidate, writers)
        VALUES (:table, least(:safe, {lowest}), :next_id, :writers)
        ON CONFLICT (name) DO UPDATE SET
            floor = excluded.floor, candidate = excluded.candidate, writers = excluded.writers,
            checked_at = CASE WHEN :from_zero THEN now() ELSE old.checked_at END
    """
    values = {"floor": floor, "safe": candidate if writers else next_id, "next_id": next_id}
    run(connection, statement, table=table, writers=writers, from_zero=from_zero, **values)
