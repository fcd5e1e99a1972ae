"""Looking at the open dead letters."""

import base64
from dataclasses import dataclass
from datetime import datetime

from admin.actions import audit
from admin.actions.causes import CAUSES
from admin.actions.paging import Page, page
from admin.actions.refusals import LARGEST_ID, NotFound, checked_code, required_reason
from db.admin import letters
from db.admin.letters import DeadLetter
from db.common.engine import engine
from db.sync.intake import unpack
from domain.events import Code


@dataclass(frozen=True)
class Group:
    code: Code
    count: int
    oldest: datetime
    newest: datetime
    title: str
    advice: str


@dataclass(frozen=True)
class Original:
    """A dead letter's record as it came. `value` is for reading, and `value_base64` is exact."""

    position: str
    key: str | None
    headers: list[tuple[str, str | None]]
    value: str | None
    value_base64: str | None


def listed(code: str | None, cursor: int | None, limit: int | None) -> Page[DeadLetter]:
    only = checked_code(code)
    with engine().begin() as connection:
        return page(
            lambda most: letters.listed(connection, code=only, after=cursor, limit=most), limit
        )


def by_cause() -> list[Group]:
    with engine().begin() as connection:
        return [
            Group(each.code, each.count, each.oldest, each.newest, *CAUSES[each.code])
            for each in letters.tallies(connection)
        ]


def one(letter_id: int) -> DeadLetter:
    with engine().begin() as connection:
        found = 0 < letter_id <= LARGEST_ID and letters.listed(connection, ids=[letter_id])
    if not found:
        raise not_open(letter_id)
    return found[0]


def reveal(letter_id: int, actor: str, reason: str | None) -> Original:
    """Bytes that could not be read cannot be masked either, so asking for them is recorded."""
    reason = required_reason(reason)
    one(letter_id)
    with engine().begin() as connection:
        if not (found := letters.stored(connection, [letter_id])):
            raise not_open(letter_id)
        audit.record(connection, actor, "reveal", reason, dead_letters=[letter_id])
    record = unpack(found[0].record)
    return Original(
        record.position,
        _legible(record.key),
        [(name, _legible(value)) for name, value in record.headers],
        _legible(record.value),
        None if record.value is None else base64.b64encode(record.value).decode(),
    )


def not_open(letter_id: int) -> NotFound:
    return NotFound(f"no open dead letter has the id {letter_id}")


def _legible(raw: bytes | None) -> str | None:
    return None if raw is None else raw.decode(errors="backslashreplace")
