"""Tells a consumer when to give up a little delay for larger batches."""

import time
from collections.abc import Callable

EVERYDAY_RATE = 60  # Records a second. Above it, a task for each would cost more than it gives.
QUIET_RATE = 20  # Up to this one, each has its task even if the workers are behind.
FEW_RECORDS = 10  # So many may come at once, on top of either rate.
BEHIND_SECONDS = 0.05
SHORTEST_GATHERING_SECONDS, LONGEST_GATHERING_SECONDS = 0.05, 0.1


class _Allowance:
    """A token bucket. It may go a little into debt, so that a steady rate stays on one side of it."""

    def __init__(self, rate: float) -> None:
        self._rate, self._left, self._at = rate, float(FEW_RECORDS), time.monotonic()

    def is_passed_by(self, records: int) -> bool:
        now = time.monotonic()
        earned = min(self._left + (now - self._at) * self._rate, FEW_RECORDS)
        self._left, self._at = max(earned - records, -FEW_RECORDS / 4), now
        return self._left < 0


class Bursts:
    """In a burst, a batch takes what comes while the last one is at work."""

    def __init__(self, backlog_seconds: Callable[[], float]) -> None:
        self._backlog_seconds = backlog_seconds
        self._everyday, self._quiet = _Allowance(EVERYDAY_RATE), _Allowance(QUIET_RATE)
        self.gather_until = 0.0  # By the monotonic clock.

    def is_one(self, records: int) -> bool:
        """Call it once for each batch, as the batch is closed."""
        behind = self._backlog_seconds() if self._quiet.is_passed_by(records) else 0
        if not (self._everyday.is_passed_by(records) or behind > BEHIND_SECONDS):
            return False
        seconds = min(max(behind, SHORTEST_GATHERING_SECONDS), LONGEST_GATHERING_SECONDS)
        self.gather_until = time.monotonic() + seconds
        return True
