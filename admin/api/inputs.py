"""Defines the admin routes' parameters and bodies. Their docstrings appear in the OpenAPI document."""

from typing import Annotated, Any, Literal
from uuid import UUID

from fastapi import Depends, Query
from pydantic import BaseModel, BeforeValidator, Field, StrictBool, StringConstraints

from admin.actions.display import QUERIES
from admin.actions.refusals import LARGEST_ID, is_number
from db.listing import PAGE_SIZE
from db.reports.journal import CURSOR_PATTERN
from domain.sync_state import SyncStatus

_BlankIsAbsent = BeforeValidator(lambda value: None if value == "" else value)

Number = Annotated[int, Field(ge=0, le=LARGEST_ID)]
Line = Annotated[str, Field(pattern=CURSOR_PATTERN)]
Filter = Annotated[str | None, Query(), _BlankIsAbsent]
StatusFilter = Annotated[SyncStatus | None, Query(), _BlankIsAbsent]


def _paging(kind: Any) -> Any:
    """Return the dependency that reads a list's `limit`, and its `cursor` of this type."""
    cursors = Query(description="The `next_cursor` of the page before.")

    async def place(
        cursor: Annotated[kind | None, cursors, _BlankIsAbsent] = None,
        limit: Annotated[int, Query(ge=1, le=1_000)] = PAGE_SIZE,
    ) -> tuple[object, int]:
        return cursor, limit

    return Depends(place)


ByNumber = Annotated[tuple[object, int], _paging(Number)]
ByLine = Annotated[tuple[object, int], _paging(Line)]
ById = Annotated[tuple[object, int], _paging(UUID)]


def _digits_as_number(value: object) -> object:
    return int(value) if isinstance(value, str) and is_number(value) else value


_Id = Annotated[int, Field(strict=True), BeforeValidator(_digits_as_number)]


class Body(BaseModel, extra="forbid"):
    """Refuses unknown fields, so that a misspelt `dry_run` cannot become a real run."""


class Reasoned(Body):
    reason: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class Act(Reasoned):
    dry_run: StrictBool = False
    confirmation: str | None = Field(None, description="A dry run's, to do only what it showed.")


class Resolve(Act):
    action: Literal["replay", "discard"]


class Discard(Act):
    """Give exactly one of `ids`, `code` and `all`."""

    ids: list[_Id] = Field([], max_length=10_000)
    code: str | None = None
    all: StrictBool = False


class Replay(Discard):
    """Give exactly one of `ids`, `code` and `all`. A corrected `body` goes with a single id."""

    body: dict[str, Any] | None = None


class Incidents(Act):
    """Give exactly one of `ids` and `kind`."""

    ids: list[_Id] = Field([], max_length=10_000)
    kind: str | None = None


class RestoreRoles(Act):
    since: str = Field(description="An ISO 8601 time. Without a zone it is UTC.")
    user_ids: list[UUID] = Field(
        [], max_length=10_000, description="Everyone, if it is left out.", min_length=1
    )


class Erase(Act):
    user_ids: list[UUID]


class TakeNumber(Act):
    holder_user_id: UUID | None = Field(
        None, description="Refuse if another user holds the number now."
    )


class Search(Body):
    query: str = Field(description=QUERIES)
