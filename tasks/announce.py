"""The `dlq` queue's task: an error line and a webhook call for each dead letter and ticket."""

import time

import httpx

from db.common.engine import engine
from db.common.rows import try_lock
from db.sync import notices
from db.sync.notices import Notice
from runtime.errors import Outage
from runtime.logs import log
from runtime.outages import Watch
from runtime.settings import Work
from tasks.guard import guarded
from worker.app import app

TIMEOUT_SECONDS = 3
TURN_SECONDS = 3
LONGEST_BACKOFF_SECONDS = 300

_watch, _webhook_watch = Watch(), Watch()


@app.task(name="announce")
def announce(letter_ids: list[int]) -> None:
    """What is not announced now stays due, and the sweeper sends it again."""
    url = Work.load().dlq_webhook_url
    with guarded(_watch), engine().begin() as connection:
        # One caller at a time, so that a slow webhook cannot take every worker process.
        if url and not try_lock(connection, "announce"):
            return
        due = notices.take(connection, letter_ids)
        told, failed = _post(url, due) if url else (due, [])
        for notice in told + failed:
            if notice.attempts == 0:
                log.error(notice.body["kind"].replace("_", " "), **notice.body)
        notices.remove(connection, [notice.id for notice in told])
        notices.postpone(connection, [notice.id for notice in failed], LONGEST_BACKOFF_SECONDS)


def _post(url: str, due: list[Notice]) -> tuple[list[Notice], list[Notice]]:
    """Those that the webhook took, and those that are to back off."""
    told: list[Notice] = []
    refused: list[Notice] = []
    deadline = time.monotonic() + TURN_SECONDS
    with httpx.Client(timeout=TIMEOUT_SECONDS) as client:
        for index, notice in enumerate(due):
            if time.monotonic() > deadline:
                break
            # An error's own text holds the URL, which is often a secret.
            try:
                answer = client.post(url, json=notice.body)
            except httpx.HTTPError as error:
                _webhook_watch.failed(Outage(f"the webhook is unavailable: {type(error).__name__}"))
                return told, refused + due[index:]
            if answer.is_success:
                _webhook_watch.succeeded()
                told.append(notice)
            else:
                _webhook_watch.failed(
                    Outage(f"the webhook is unavailable: HTTP {answer.status_code}")
                )
                refused.append(notice)
    return told, refused
