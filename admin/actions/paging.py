"""Lists in pages. A cursor is the last item's id, so a list may change while it is being read."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

Item = TypeVar("Item")

PAGE_SIZE = 100


@dataclass(frozen=True)
class Page(Generic[Item]):
    items: list[Item]
    next_cursor: str | None


def page(fetch: Callable[[int | None], list[Item]], limit: int | None) -> Page[Item]:
    """`fetch` takes the most items to give. With no limit, the one page holds them all."""
    if limit is None:
        return Page(fetch(None), None)
    items: list[Any] = fetch(limit + 1)  # The spare one tells whether another page follows.
    return Page(items[:limit], str(items[limit - 1].id) if len(items) > limit else None)
