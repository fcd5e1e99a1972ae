"""The read side: who signs each post, and which posts a public feed may show."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from sqlalchemy import ColumnElement, Connection, Row, SQLColumnExpression, Table, exists, text

from db.bulk import as_array
from news.projection import ARCHIVED, BLOCKED, SUSPENDED
from news.tables import author_replicas, company_replicas

NEUTRAL_NAME = "Пользователь"


@dataclass(frozen=True)
class Post:
    """The two ids that a post or a comment keeps."""

    author_user_id: UUID
    author_company_id: UUID | None = None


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
    """A signature for each post, in the same order, from at most two queries."""
    authors = _rows(connection, author_replicas, {post.author_user_id for post in posts})
    company_ids = {post.author_company_id for post in posts if post.author_company_id}
    companies = _rows(connection, company_replicas, company_ids)
    return [
        _signature(post, authors.get(post.author_user_id), companies.get(post.author_company_id))
        for post in posts
    ]


def is_public(author_company_id: SQLColumnExpression[Any]) -> ColumnElement[bool]:
    """The condition that leaves suspended companies' posts out of a feed (INV-REP-003).

        select(posts).where(is_public(posts.c.author_company_id))

    A post with no company, or with one that news has not heard of, stays.
    """
    company = company_replicas.alias()  # The feed's own query may join the table too.
    suspended = exists().where(company.c.id == author_company_id, company.c.status == SUSPENDED)
    return ~suspended.correlate_except(company)


def _rows(
    connection: Connection, table: Table, ids: Collection[UUID]
) -> dict[UUID | None, Row[Any]]:
    if not ids:
        return {}
    query = table.select().where(text("id = ANY(:ids)"))
    return {row.id: row for row in connection.execute(query, {"ids": as_array(ids)})}


def _signature(post: Post, author: Row[Any] | None, company: Row[Any] | None) -> Signature:
    return Signature(
        author=AuthorSignature(post.author_user_id) if author is None else _author(author),
        company=None if company is None else _company(company),
        public=company is None or company.status != SUSPENDED,
    )


def _author(row: Row[Any]) -> AuthorSignature:
    blocked, archived = row.status == BLOCKED, row.status == ARCHIVED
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
