"""Each running role says, every few seconds, that it is there and how it is doing."""

import os
import socket
import time
from contextlib import suppress

from db import heartbeats
from db.engine import transaction
from runtime import liveness
from runtime.errors import Failure, MissingTopic

PERIOD_SECONDS = 5


class Heartbeat:
    def __init__(self, role: str) -> None:
        self.role = role
        self._last = float("-inf")
        self.trouble: str | None = None

    @property
    def due(self) -> bool:
        return time.monotonic() - self._last >= PERIOD_SECONDS

    def beat(self, trouble: Failure | None = None, behind: int | None = None) -> None:
        """Cheap to call often: it writes once a period, or when the trouble changes."""
        said = str(trouble) if trouble else None
        if not self.due and said == self.trouble:
            return
        self._last, self.trouble = time.monotonic(), said
        liveness.touch(self.role)
        # No event is held back in a topic that does not exist.
        cut_off = trouble is not None and not isinstance(trouble, MissingTopic)
        # A heartbeat that cannot be written shows as a missing one, which is the truth.
        with suppress(Failure), transaction(news=self.role == "news") as connection:
            heartbeats.save(connection, self.role, _instance(), behind, said, cut_off)

    def stop(self) -> None:
        with suppress(Failure), transaction(news=self.role == "news") as connection:
            heartbeats.stop(connection, self.role, _instance())


def _instance() -> str:
    return f"{socket.gethostname()}/{os.getpid()}"
