"""Tells a consumer when to give up a little delay for larger batches."""

import time
from collections.abc import Callable

BURST_RECORDS = 100  # More than this within a second is a burst.
BUSY_RECORDS = 20  # So is more than this, for a second from when its work is seen to pile up.
LOOK_SECONDS = 0.05


class Bursts:
    def __init__(self, piling_up: Callable[[], bool]) -> None:
        self._piling_up = piling_up
        self._second_began = time.monotonic()
        self._records = self._records_before = 0
        self._next_look = 0.0
        self._is_piling_up = False

    @property
    def on(self) -> bool:
        return self._is_piling_up or max(self._records, self._records_before) > BURST_RECORDS

    def count(self, records: int) -> None:
        now = time.monotonic()
        if (elapsed := now - self._second_began) >= 1:
            self._records_before = self._records if elapsed < 2 else 0
            self._second_began, self._records = now, 0
        self._records += records
        if now >= self._next_look:
            is_busy = BUSY_RECORDS < max(self._records, self._records_before) <= BURST_RECORDS
            self._is_piling_up = is_busy and self._piling_up()
            self._next_look = now + (1 if self._is_piling_up else LOOK_SECONDS)
