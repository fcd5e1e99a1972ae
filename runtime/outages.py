"""Paces the retries during an outage, and logs one line when it starts and one when it ends."""

import time

from runtime.errors import Failure
from runtime.logs import log

LONGEST_PAUSE_SECONDS = 4

# The outages that this process has logged. Its jobs often meet the same one.
_reported: set[str] = set()


class OutageBackoff:
    """Remembers one job's current outage, and how long the job should pause."""

    def __init__(self) -> None:
        self.trouble: Failure | None = None
        self._subjects: set[str] = set()
        self._failures = 0
        self._paused_until = 0.0

    @property
    def pausing(self) -> bool:
        return time.monotonic() < self._paused_until

    def failed(self, trouble: Failure) -> float:
        """Record a failure, and return how many seconds to pause before the next try."""
        self.trouble = trouble
        subject = str(trouble).partition(":")[0]  # The detail changes from try to try.
        if subject not in _reported:
            log.warning("outage", cause=str(trouble))
        _reported.add(subject)
        self._subjects.add(subject)
        self._failures = min(self._failures + 1, 10)
        pause = min(0.125 * 2.0**self._failures, LONGEST_PAUSE_SECONDS)
        self._paused_until = time.monotonic() + pause
        return pause

    def succeeded(self) -> None:
        """Record a success, and log the end of each outage that this job had met."""
        for subject in self._subjects & _reported:
            log.info("resumed", after=subject)
            _reported.discard(subject)
        self._subjects.clear()
        self.trouble, self._failures, self._paused_until = None, 0, 0.0
