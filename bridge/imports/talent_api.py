"""Reads every snapshot from Talent's API, a page at a time. No error or log line holds the token."""

import json
import re
import time
from collections.abc import Iterator
from contextlib import suppress

import httpx2
from urllib3 import Retry
from urllib3.exceptions import InvalidHeader

from domain.events import AggregateType
from domain.records import Record
from domain.wire.spelling import Flawed, members, quoted
from runtime.errors import Failure, WrongCall
from runtime.logs import log
from runtime.settings import TalentApi
from runtime.urls import is_exposed

PAGE_SIZE = 500
LONGEST_PAUSE_SECONDS = 300

_RETRIED = (408, 429, *range(500, 600))
_PAGING = re.compile("next|cursor|token|continu|more|paging|pagination|links")
_ENDPOINTS: dict[str, AggregateType] = {"tenants": "Tenant", "users": "User"}


def checked_url(url: str, allow_http: bool) -> str:
    """Validate the API's URL. It goes into the audit trail, so it must not hold a password or a query."""
    with suppress(httpx2.InvalidURL):
        parsed = httpx2.URL(url)
        plain = not (parsed.userinfo or parsed.query or parsed.fragment)
        if parsed.scheme in ("http", "https") and parsed.host and plain:
            if is_exposed(str(parsed)) and not allow_http:
                raise WrongCall(
                    "an http:// URL would send the token unencrypted: use https://, or give --allow-http"
                )
            return str(parsed)
    raise WrongCall("--from-api takes a URL such as https://HOST/api, with no password or query")


def records(url: str) -> Iterator[Record]:
    """Yield a record for every tenant, and then for every user."""
    settings = TalentApi.load()
    headers = {"Authorization": f"Bearer {settings.talent_api_token}", "Accept": "application/json"}
    timeout = settings.talent_api_timeout_seconds
    with httpx2.Client(base_url=url, headers=headers, timeout=timeout) as client:
        for endpoint, kind in _ENDPOINTS.items():
            for number, item in enumerate(_items(client, endpoint), 1):
                # Write a lone surrogate as an escape, so that it spoils only its own field.
                value = json.dumps(item, ensure_ascii=False).encode(errors="backslashreplace")
                now = int(time.time() * 1000)
                yield Record(f"/{endpoint} item {number}", value, now, kind, imported=True)


def _items(client: httpx2.Client, endpoint: str) -> Iterator[object]:
    """Yield the items of every page of one endpoint."""
    query: dict[str, str | int] = {"limit": PAGE_SIZE}
    followed = set()
    while True:
        items, cursor = _parse_page(_get(client, endpoint, query), endpoint)
        yield from items
        if not cursor:
            return
        if cursor in followed:
            raise Failure(f"Talent's API repeats a cursor on /{endpoint}, so it would never end")
        followed.add(cursor)
        query["cursor"] = cursor


def _parse_page(content: bytes, endpoint: str) -> tuple[list[object], str]:
    """Return a page's items and its next cursor, which is empty on the last page."""
    with suppress(ValueError, RecursionError, Flawed):
        document = json.loads(content)
        page = members(document, "the page", {"items": "Items", "nextcursor": "NextCursor"})
        items, cursor = page.get("items"), page.get("nextcursor")
        if isinstance(items, list) and isinstance(cursor, str | int | None):
            if "nextcursor" not in page and _may_have_next_page(page, len(items)):
                names = ", ".join(quoted(name).strip() or "another" for name in list(document)[:20])
                raise Failure(
                    f"Talent's API answered /{endpoint} with a page that may not be the last, and has no "
                    f"NextCursor. Its members are {names}"
                )
            return items, "" if cursor is None else str(cursor)
    raise Failure(
        f"Talent's API answered /{endpoint} with something other than JSON with Items and "
        "NextCursor: check the URL"
    )


def _may_have_next_page(page: dict[str, object], count: int) -> bool:
    """Return whether a page without NextCursor is full, or has another field that suggests paging.

    A serializer may leave out a null cursor, so any other page without one is the last.
    """
    return count >= PAGE_SIZE or any(value and _PAGING.search(name) for name, value in page.items())


def _get(client: httpx2.Client, endpoint: str, query: dict[str, str | int]) -> bytes:
    """Fetch one page, and retry after network errors and temporary HTTP errors."""
    tries = TalentApi.load().talent_api_retries + 1
    for number in range(1, tries + 1):
        try:
            response = client.get(endpoint, params=query)
        except httpx2.RequestError as error:
            # Other errors may quote the request or the response, so give only their type.
            detail = f": {error}" if isinstance(error, httpx2.ConnectError) else ""
            trouble, asked = type(error).__name__ + detail, 0.0
        else:
            if response.is_success:
                return response.content
            trouble, asked = f"HTTP {response.status_code}", _retry_after(response)
            if response.status_code in (401, 403):
                raise Failure(f"Talent's API refused the token ({trouble}): check TALENT_API_TOKEN")
            if response.status_code not in _RETRIED:
                raise Failure(f"Talent's API answered /{endpoint} with {trouble}: check the URL")
        if number < tries:
            log.warning("retrying Talent's API", cause=trouble)
            time.sleep(min(asked or 0.25 * 2**number, LONGEST_PAUSE_SECONDS))
    raise Failure(f"Talent's API failed on /{endpoint}, in all {tries} tries ({trouble})")


def _retry_after(response: httpx2.Response) -> float:
    """Return how many seconds the answer asks us to wait, or 0."""
    with suppress(InvalidHeader, ValueError, OverflowError):
        return Retry().parse_retry_after(response.headers.get("Retry-After", "0"))
    return 0
