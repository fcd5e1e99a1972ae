"""Announces each dead letter, care ticket and incident, by an error line and a webhook call."""

import asyncio
from typing import Any

import httpx2

from db import incidents, notifications
from db.engine import has_news_database, transaction
from db.incidents import Incident
from db.notifications import Notification
from runtime.errors import Outage
from runtime.logs import log
from runtime.outages import OutageBackoff
from runtime.settings import Work
from tasks.running import guarded, one_turn
from worker.app import app

CALL_SECONDS = 3
INCIDENTS_AT_ONCE = 1_000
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
            if each.attempts == 0 and each.body["kind"] != "incident":  # That has its own line.
                log.error(each.body["kind"].replace("_", " "), **each.body)


def announce_incidents() -> None:
    """Store a notification for each new incident, in the database of news too."""
    for news in {False, has_news_database()}:
        with transaction(news=news) as own:
            new = incidents.take_unannounced(own, INCIDENTS_AT_ONCE)
            if new and Work.load().dlq_webhook_url:
                with transaction() as connection:
                    notifications.add(connection, [_about_incident(each) for each in new])


def _about_incident(incident: Incident) -> dict[str, object]:
    about = {"aggregate_type": incident.aggregate_type, "external_id": incident.external_id}
    return {"kind": "incident", "id": incident.id, "code": incident.kind, **about}


def _text(body: dict[str, Any]) -> str:
    """Return the line that a chat tool shows. Like the rest of the body, it holds only ids and a code."""
    key = body.get("external_id") or body.get("user_id")
    about = f" for {body.get('aggregate_type', 'User')} {key}" if key else ""
    return f"talent-sync: {body['kind'].replace('_', ' ')} {body['id']}, {body['code']}{about}"


async def _post(url: str, due: list[Notification]) -> tuple[list[Notification], list[Notification]]:
    """Call the webhook for one turn. Return the notifications that it took, and those that failed."""
    told: list[Notification] = []
    refused: list[Notification] = []
    async with httpx2.AsyncClient(timeout=None) as client:
        for (index, each), _ in zip(enumerate(due), one_turn(), strict=False):
            body = each.body | {"text": _text(each.body)}
            try:
                # httpx's own timeout is for each read, which an answer that drips never passes.
                async with (
                    asyncio.timeout(CALL_SECONDS),
                    client.stream("POST", url, json=body) as answer,
                ):
                    pass
            except (httpx2.HTTPError, TimeoutError) as error:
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
