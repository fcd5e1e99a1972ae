"""The console's cookies that have not been signed out. Only their hashes are stored."""

from hashlib import sha256

from sqlalchemy import Connection

from db.bulk import run


def add(connection: Connection, cookie: str, expires_at: float) -> None:
    statement = """
        WITH expired AS (DELETE FROM sync.console_sessions WHERE expires_at < now())
        INSERT INTO sync.console_sessions VALUES (:hash, to_timestamp(least(:expires_at, 1e10)))
    """
    run(connection, statement, hash=_hash(cookie), expires_at=expires_at)


def is_open(connection: Connection, cookie: str) -> bool:
    query = "SELECT EXISTS (SELECT FROM sync.console_sessions WHERE hash = :hash)"
    return bool(run(connection, query, hash=_hash(cookie)).scalar())


def end(connection: Connection, cookie: str) -> None:
    run(connection, "DELETE FROM sync.console_sessions WHERE hash = :hash", hash=_hash(cookie))


def _hash(cookie: str) -> bytes:
    return sha256(cookie.encode()).digest()
