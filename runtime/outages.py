"""Waiting for a service, with one log line when it goes and one when it is back."""

import time

from runtime.errors import Failure
from runtime.logs import log

LONGEST_PAUSE_SECONDS = 4

_reported: set[str] = set()  # For the whole process: its jobs often meet the same outage.


class OutageBackoff:
    """The trouble that one job is in, and how long it should pause."""

    def __init__(self) -> None:
        self.trouble: Failure | None = None
        self._subjects: set[str] = set()
        self._failures = 0
        self._paused_until = 0.0

    @property
    def pausing(self) -> bool:
        return time.monotonic() < self._paused_until

    def failed(self, trouble: Failure) -> float:
        """Note a failure, and return how many seconds to pause before the next try."""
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
        for subject in self._subjects & _reported:
            log.info("resumed", after=subject)
            _reported.discard(subject)
        self._subjects.clear()
        self.trouble, self._failures, self._paused_until = None, 0, 0.0
