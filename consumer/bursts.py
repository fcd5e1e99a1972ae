"""Detects bursts, in which a consumer accepts a little delay in order to get larger batches."""

import time
from collections.abc import Callable

EVERYDAY_RATE = 60  # Above this many records a second, a task for each record costs too much.
QUIET_RATE = 20  # Up to this rate, each record gets its own task even if the workers are behind.
FEW_RECORDS = 10  # This many records may come at once, on top of either rate.
BEHIND_SECONDS = 0.05
SHORTEST_GATHERING_SECONDS, LONGEST_GATHERING_SECONDS = 0.05, 0.1


class _TokenBucket:
    """Tells whether records come faster than a given rate.

    The bucket may go a little into debt, so that a steady rate gives a steady answer.
    """

    def __init__(self, rate: float) -> None:
        self._rate, self._left, self._at = rate, float(FEW_RECORDS), time.monotonic()

    def is_exceeded_by(self, records: int) -> bool:
        """Take a token for each record, and return whether the bucket is now in debt."""
        now = time.monotonic()
        earned = min(self._left + (now - self._at) * self._rate, FEW_RECORDS)
        self._left, self._at = max(earned - records, -FEW_RECORDS / 4), now
        return self._left < 0


class BurstDetector:
    """Decides whether a batch is part of a burst, and how long to gather the next batch."""

    def __init__(self, backlog_seconds: Callable[[], float]) -> None:
        self._backlog_seconds = backlog_seconds
        self._everyday, self._quiet = _TokenBucket(EVERYDAY_RATE), _TokenBucket(QUIET_RATE)
        self.gather_until = 0.0  # The next batch collects records until this monotonic time.

    def is_burst(self, records: int) -> bool:
        """Return whether a batch of this many records is part of a burst. Call this once per batch."""
        behind = self._backlog_seconds() if self._quiet.is_exceeded_by(records) else 0
        if not (self._everyday.is_exceeded_by(records) or behind > BEHIND_SECONDS):
            return False
        seconds = min(max(behind, SHORTEST_GATHERING_SECONDS), LONGEST_GATHERING_SECONDS)
        self.gather_until = time.monotonic() + seconds
        return True
