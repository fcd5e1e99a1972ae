"""The `dlq` queue's task: an error line and a webhook call for each dead letter and ticket."""

import asyncio

import httpx

from db import notifications
from db.engine import transaction
from db.notifications import Notification
from runtime.errors import Outage
from runtime.logs import log
from runtime.outages import OutageBackoff
from runtime.settings import Work
from tasks.running import guarded, one_turn
from worker.app import app

CALL_SECONDS = 3
LEASE_SECONDS = 15
LONGEST_BACKOFF_SECONDS = 300

_webhook = OutageBackoff()


@app.task(name="dlq")
@guarded("dlq")
def dlq(letter_ids: list[int]) -> None:
    """Announce these dead letters and their tickets. The sweeper resends any that stay unannounced."""
    url = Work.load().dlq_webhook_url
    with transaction() as connection:
        due = notifications.due(connection, letter_ids)
        # Only one task calls at a time, so that a slow webhook cannot take every worker process.
        if not due or (url and not notifications.take_lease(connection, LEASE_SECONDS)):
            return
    told, failed = asyncio.run(_post(url, due)) if url else (due, [])
    with transaction() as connection:
        removed = notifications.remove(connection, [each.id for each in told])
        notifications.postpone(connection, [each.id for each in failed], LONGEST_BACKOFF_SECONDS)
        if url:
            notifications.end_lease(connection)
        for each in [each for each in told if each.id in removed] + failed:
            if each.attempts == 0:
                log.error(each.body["kind"].replace("_", " "), **each.body)


async def _post(url: str, due: list[Notification]) -> tuple[list[Notification], list[Notification]]:
    """Call the webhook for one turn. Return the notifications that it took, and those that failed."""
    told: list[Notification] = []
    refused: list[Notification] = []
    async with httpx.AsyncClient(timeout=None) as client:
        for (index, each), _ in zip(enumerate(due), one_turn(), strict=False):
            try:
                # httpx's own timeout is for each read, which an answer that drips never passes.
                async with (
                    asyncio.timeout(CALL_SECONDS),
                    client.stream("POST", url, json=each.body) as answer,
                ):
                    pass
            except (httpx.HTTPError, TimeoutError) as error:
                # The error's text holds the URL, which is often a secret.
                _webhook.failed(Outage(f"the webhook is unavailable: {type(error).__name__}"))
                return told, refused + due[index:]
            if answer.is_success:
                _webhook.succeeded()
                told.append(each)
            else:
                _webhook.failed(Outage(f"the webhook is unavailable: HTTP {answer.status_code}"))
                refused.append(each)
    return told, refused
