"""Reads every snapshot from Talent's API, a page at a time. No message of it holds the token."""

import json
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from email.utils import parsedate_to_datetime

import httpx

from domain.events import AggregateType
from domain.records import Record
from domain.wire.spelling import Flawed, fold, members, quoted
from runtime.errors import Failure, WrongCall
from runtime.logs import log
from runtime.settings import TalentApi

PAGE_SIZE = 500
LONGEST_PAUSE_SECONDS = 300

_PAGING = re.compile("next|cursor|token|continu|more|paging|pagination|links")
_ENDPOINTS: dict[str, AggregateType] = {"tenants": "Tenant", "users": "User"}


def address(url: str) -> str:
    """The URL, checked. It goes to the audit trail, so it may hold no secret."""
    with suppress(httpx.InvalidURL):
        parsed = httpx.URL(url)
        plain = not (parsed.userinfo or parsed.query or parsed.fragment)
        if parsed.scheme in ("http", "https") and parsed.host and plain:
            return str(parsed)
    raise WrongCall("--from-api takes a URL such as https://HOST/api, with no password or query")


def records(url: str) -> Iterator[Record]:
    settings = TalentApi.load()
    headers = {"Authorization": f"Bearer {settings.talent_api_token}", "Accept": "application/json"}
    timeout = settings.talent_api_timeout_seconds
    with httpx.Client(base_url=url, headers=headers, timeout=timeout) as client:
        for endpoint, kind in _ENDPOINTS.items():
            for number, item in enumerate(_items(client, endpoint), 1):
                # A lone surrogate goes back to its escape, and spoils only its own field.
                value = json.dumps(item, ensure_ascii=False).encode(errors="backslashreplace")
                now = int(time.time() * 1000)
                yield Record(f"/{endpoint} item {number}", value, now, kind, imported=True)


def _items(client: httpx.Client, endpoint: str) -> Iterator[object]:
    query: dict[str, str | int] = {"limit": PAGE_SIZE}
    followed = set()
    while True:
        items, cursor = _page(_get(client, endpoint, query), endpoint)
        yield from items
        if not cursor:
            return
        if cursor in followed:
            raise Failure(f"Talent's API repeats a cursor on /{endpoint}, so it would never end")
        followed.add(cursor)
        query["cursor"] = cursor


def _page(content: bytes, endpoint: str) -> tuple[list[object], str]:
    with suppress(ValueError, RecursionError, Flawed):
        document = json.loads(content)
        page = members(document, "the page")
        items, cursor = page.get("items"), page.get("nextcursor", "")
        if isinstance(items, list) and isinstance(cursor, str | int):
            if "nextcursor" not in map(fold, document) and _may_go_on(page, len(items)):
                names = ", ".join(quoted(name).strip() or "another" for name in list(document)[:20])
                raise Failure(
                    f"Talent's API answered /{endpoint} with a page that may not be the last, and has no "
                    f"NextCursor. Its members are {names}"
                )
            return items, str(cursor)
    raise Failure(
        f"Talent's API answered /{endpoint} with something other than JSON with Items and "
        "NextCursor: check the URL"
    )


def _may_go_on(page: dict[str, object], count: int) -> bool:
    """A serializer may leave a null cursor out, so a short page with no sign of another is the last."""
    return count >= PAGE_SIZE or any(value and _PAGING.search(name) for name, value in page.items())


def _get(client: httpx.Client, endpoint: str, query: dict[str, str | int]) -> bytes:
    settings = TalentApi.load()
    for retry in range(settings.talent_api_retries + 1):
        pause = 0.5 * 2.0**retry
        try:
            response = client.get(endpoint, params=query)
        except httpx.RequestError as error:
            # Only a failure to connect is sure not to quote the request or the answer.
            detail = f": {error}" if isinstance(error, httpx.ConnectError) else ""
            trouble = type(error).__name__ + detail
        else:
            if response.is_success:
                return response.content
            trouble = f"HTTP {response.status_code}"
            if response.status_code in (401, 403):
                raise Failure(f"Talent's API refused the token ({trouble}): check TALENT_API_TOKEN")
            if response.status_code not in (408, 429) and not response.is_server_error:
                raise Failure(f"Talent's API answered /{endpoint} with {trouble}: check the URL")
            pause = _retry_after(response.headers.get("Retry-After", ""), pause)
        if retry < settings.talent_api_retries:
            pause = min(max(pause, 0), LONGEST_PAUSE_SECONDS)
            log.warning("retrying Talent's API", endpoint=endpoint, cause=trouble, seconds=pause)
            time.sleep(pause)
    tries = settings.talent_api_retries + 1
    raise Failure(f"Talent's API failed on /{endpoint}, in all {tries} tries ({trouble})")


def _retry_after(header: str, otherwise: float) -> float:
    """The header is a number of seconds or a date."""
    with suppress(ValueError):
        return int(header)
    with suppress(ValueError, OverflowError):
        return parsedate_to_datetime(header).timestamp() - time.time()
    return otherwise
