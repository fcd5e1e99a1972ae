"""Adds the JSON to dead letters whose schema could not be had when they came.

Only the bridge is sure to have the registry's credentials, so it does this for whoever replays them.
"""

import time
from contextlib import suppress

from sqlalchemy import Connection

from bridge import intake
from db import inbox
from runtime.errors import Outage

PAGE_SIZE, TURN_SECONDS, PAUSE_SECONDS = 100, 1, 15
MISSES = 3  # Of the unknown ids that may be asked for, most are left to live records.


class LateDecoding:
    def __init__(self) -> None:
        self.after, self.not_before = 0, 0.0

    def take_a_turn(self, connection: Connection) -> None:
        began = time.monotonic()
        if began < self.not_before or not (registry := intake.registry()):
            return
        with suppress(Outage):  # Live records say so, if it matters to them.
            while page := inbox.lock_undecoded(connection, self.after, PAGE_SIZE):
                tried = {
                    key: registry.decoded(each, MISSES)
                    for key, each in page.items()
                    if each.needs_schema
                }
                inbox.replace_records(
                    connection, {key: each for key, each in tried.items() if each.decoded}
                )
                self.after = max(page)
                if time.monotonic() - began > TURN_SECONDS:
                    return
        self.after, self.not_before = 0, time.monotonic() + PAUSE_SECONDS
