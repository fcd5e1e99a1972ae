"""Waiting for a service, with one log line when it goes and one when it is back."""

from runtime.logs import log

LONGEST_PAUSE_SECONDS = 4


class Watch:
    """Remembers the trouble that a process is in, so that it is logged once."""

    def __init__(self) -> None:
        self.trouble: str | None = None
        self._failures = 0

    def failed(self, trouble: object) -> float:
        """Note a failure, and return how many seconds to pause before the next try."""
        if self.trouble is None or _subject(self.trouble) != _subject(str(trouble)):
            log.warning("outage", cause=str(trouble))
        self.trouble = str(trouble)
        self._failures = min(self._failures + 1, 10)
        return float(min(0.125 * 2**self._failures, LONGEST_PAUSE_SECONDS))

    def succeeded(self) -> None:
        if self.trouble is not None:
            log.info("resumed", after=_subject(self.trouble))
        self.trouble, self._failures = None, 0


def _subject(trouble: str) -> str:
    """What is wrong, without the detail after the colon, which changes from try to try."""
    return trouble.partition(":")[0]
