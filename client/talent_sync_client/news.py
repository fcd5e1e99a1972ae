"""Tells the news feed who signs each post, and which posts a public feed may show."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from sqlalchemy import (
    ColumnElement,
    Connection,
    Row,
    SQLColumnExpression,
    TableClause,
    Text,
    Uuid,
    cast,
    column,
    exists,
    func,
    table,
    text,
)

NEUTRAL_NAME = "Пользователь"

author_replicas = table(
    "author_replicas",
    column("id", Uuid),
    column("avatar_file_id", Uuid),
    column("display_name"),
    column("type"),
    column("status"),
    schema="news",
)
company_replicas = table(
    "company_replicas",
    column("id", Uuid),
    column("logo_file_id", Uuid),
    column("name"),
    column("type"),
    column("status"),
    schema="news",
)


@dataclass(frozen=True)
class Post:
    """Holds the author's ids that a post or a comment keeps, as UUIDs or as text."""

    author_user_id: UUID | str
    author_company_id: UUID | str | None = None


@dataclass(frozen=True)
class AuthorSignature:
    """While the name is not `known`, it is the neutral one, with no type and no avatar."""

    id: UUID
    display_name: str = NEUTRAL_NAME
    known: bool = False
    type: str | None = None
    avatar_file_id: UUID | None = None
    blocked: bool = False
    archived: bool = False


@dataclass(frozen=True)
class CompanySignature:
    id: UUID
    name: str
    type: str
    logo_file_id: UUID | None


@dataclass(frozen=True)
class Signature:
    """`company` is None if the post has none, or its name is not known yet.

    `public` is false only if the post's company is suspended.
    """

    author: AuthorSignature
    company: CompanySignature | None
    public: bool


def signatures(connection: Connection, posts: Sequence[Post]) -> list[Signature]:
    """Return a signature for each post, in the same order, using at most two queries."""
    ids = [_ids_of(post) for post in posts]
    authors = _load_by_id(connection, author_replicas, {author for author, _ in ids})
    company_ids = {company for _, company in ids if company}
    companies = _load_by_id(connection, company_replicas, company_ids)
    return [
        _signature(author, authors.get(author), companies.get(company)) for author, company in ids
    ]


def is_public(author_company_id: SQLColumnExpression[Any]) -> ColumnElement[bool]:
    """Return the condition that leaves suspended companies' posts out of a feed (INV-REP-003).

        select(posts).where(is_public(posts.c.author_company_id))

    A post with no company, or with one that news has not heard of, stays. The column may be text.
    """
    company = company_replicas.alias()  # The feed's own query may join the table too.
    owner = cast(func.nullif(cast(author_company_id, Text), ""), Uuid)
    suspended = exists().where(company.c.id == owner, company.c.status == "Suspended")
    return ~suspended.correlate_except(company)


def _ids_of(post: Post) -> tuple[UUID, UUID | None]:
    company = post.author_company_id
    return _as_uuid(post.author_user_id), _as_uuid(company) if company else None


def _as_uuid(given: UUID | str) -> UUID:
    try:
        return UUID(str(given).strip())
    except ValueError:
        raise ValueError(f"a post's id is not a UUID: {given!r}") from None


def _load_by_id(
    connection: Connection, replicas: TableClause, ids: Collection[UUID]
) -> dict[UUID | None, Row[Any]]:
    if not ids:
        return {}
    # Pass all the ids as one text parameter, which every database driver accepts.
    query = replicas.select().where(text("id = ANY(CAST(string_to_array(:ids, ',') AS uuid[]))"))
    return {row.id: row for row in connection.execute(query, {"ids": ",".join(map(str, ids))})}


def _signature(author_id: UUID, author: Row[Any] | None, company: Row[Any] | None) -> Signature:
    return Signature(
        author=AuthorSignature(author_id) if author is None else _author(author),
        company=None if company is None else _company(company),
        public=company is None or company.status != "Suspended",
    )


def _author(row: Row[Any]) -> AuthorSignature:
    """Build an author's signature. A row without a name is a placeholder, and gets the neutral name."""
    blocked, archived = row.status == "Blocked", row.status == "Archived"
    if not row.display_name:
        return AuthorSignature(row.id, blocked=blocked, archived=archived)
    return AuthorSignature(
        id=row.id,
        display_name=row.display_name,
        known=True,
        type=row.type,
        avatar_file_id=row.avatar_file_id,
        blocked=blocked,
        archived=archived,
    )


def _company(row: Row[Any]) -> CompanySignature | None:
    return CompanySignature(row.id, row.name, row.type, row.logo_file_id) if row.name else None
