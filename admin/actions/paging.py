"""Splits lists into pages. A cursor is the last item's id, so a list may change while it is read."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

Item = TypeVar("Item")

PAGE_SIZE = 100


@dataclass(frozen=True)
class Page(Generic[Item]):
    items: list[Item]
    next_cursor: str | None


def page(fetch: Callable[[int], list[Item]], limit: int) -> Page[Item]:
    """Return one page. `fetch` takes the largest number of items that it may return."""
    items: list[Any] = fetch(limit + 1)  # The spare one tells whether another page follows.
    return Page(items[:limit], str(items[limit - 1].id) if len(items) > limit else None)


def all_items(fetch: Callable[[Any, int], Page[Item]], limit: int = 1_000) -> Iterator[Item]:
    """Yield the items of every page, with one page in memory. `fetch` takes a cursor and a limit."""
    found: Page[Any] = fetch(None, limit)
    yield from found.items
    while found.next_cursor:
        found = fetch(found.items[-1].id, limit)
        yield from found.items
