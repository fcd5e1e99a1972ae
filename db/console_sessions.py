"""Stores the console's sessions. Each token is encrypted with a key that only the cookie holds."""

from hashlib import sha256

from cryptography.fernet import Fernet
from sqlalchemy import Connection

from db.bulk import run


def begin(connection: Connection, token: str, expires_at: float) -> str:
    """Store a new session, delete the expired ones, and return the new session's cookie."""
    statement = """
        WITH expired AS (DELETE FROM sync.console_sessions WHERE expires_at < now())
        INSERT INTO sync.console_sessions (hash, token, expires_at)
        VALUES (:hash, :token, to_timestamp(least(:expires_at, 1e10)))
    """
    cookie = Fernet.generate_key().decode().rstrip("=")
    encrypted = _cipher(cookie).encrypt(token.encode())
    run(connection, statement, hash=_hash(cookie), token=encrypted, expires_at=expires_at)
    return cookie


def token_of(connection: Connection, cookie: str) -> str | None:
    query = "SELECT token FROM sync.console_sessions WHERE hash = :hash"
    encrypted = run(connection, query, hash=_hash(cookie)).scalar()
    return _cipher(cookie).decrypt(encrypted).decode() if encrypted else None


def end(connection: Connection, cookie: str) -> None:
    run(connection, "DELETE FROM sync.console_sessions WHERE hash = :hash", hash=_hash(cookie))


def _cipher(cookie: str) -> Fernet:
    return Fernet(f"{cookie}=")


def _hash(cookie: str) -> bytes:
    return sha256(cookie.encode()).digest()
