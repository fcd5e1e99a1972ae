"""Declares the tables. A test checks that the migrations make the same ones."""

from datetime import datetime
from typing import Any

from sqlalchemy import BigInteger, Column, DateTime, Identity, Index, Text, Uuid, func, text

NAMING = {"pk": "pk_%(table_name)s", "fk": "fk_%(table_name)s_%(column_0_name)s"}


def required(name: str, kind: Any, *constraints: Any, default: Any = None) -> Column[Any]:
    return Column(name, kind, *constraints, nullable=False, server_default=default)


def texts(*names: str) -> list[Column[str]]:
    return [Column(name, Text) for name in names]


def random_id() -> Column[Any]:
    return Column("id", Uuid, primary_key=True, server_default=func.gen_random_uuid())


def serial_id() -> Column[int]:
    return Column("id", BigInteger, Identity(), primary_key=True)


def partial(name: str, *columns: Any, where: str, unique: bool = False) -> Index:
    return Index(name, *columns, postgresql_where=text(where), unique=unique)


def gin(name: str, expression: str, **options: Any) -> Index:
    return Index(name, text(expression), postgresql_using="gin", **options)


def moment(name: str, *, now: bool = False, **options: Any) -> Column[datetime]:
    """Return a time column. With `now` it is required, and defaults to the time of the transaction."""
    if now:
        options |= {"nullable": False, "server_default": func.now()}
    return Column(name, DateTime(timezone=True), **options)
