"""Tells a consumer when to give up a little delay for larger batches."""

import time
from collections.abc import Callable

BURST_RECORDS = 100  # More than this within a second is a burst.
BUSY_RECORDS = 20  # So is more than this, if the work that it makes is piling up.


class Bursts:
    def __init__(self, piling_up: Callable[[], bool]) -> None:
        self._piling_up = piling_up
        self._second_began = time.monotonic()
        self._records = 0
        self._carried_over = False

    @property
    def on(self) -> bool:
        return self._carried_over or self._records > BURST_RECORDS

    def count(self, records: int) -> None:
        if (elapsed := time.monotonic() - self._second_began) >= 1:
            last = self._records if elapsed < 2 else 0
            self._carried_over = last > BURST_RECORDS or (last > BUSY_RECORDS and self._piling_up())
            self._second_began += elapsed
            self._records = 0
        self._records += records
