"""Stopping on SIGTERM or Ctrl-C: finish what is held, but never take more than ten seconds."""

import os
import signal
import threading

from runtime.logs import log

GRACE_SECONDS = 8


def stop_signal() -> threading.Event:
    """An event that is set when the process is asked to stop."""
    stop = threading.Event()

    def on_signal(_number: int, _frame: object) -> None:
        # Event.set takes a lock that the interrupted code may hold, so another thread calls it.
        threading.Thread(target=stop.set).start()
        exit_after_grace()

    signal.signal(signal.SIGTERM, on_signal)
    signal.signal(signal.SIGINT, on_signal)
    return stop


def exit_after_grace() -> None:
    """Leave anyway if a frozen service blocks the way out. Uncommitted work is done again."""

    def leave() -> None:
        log.warning("stopped without waiting any longer")
        os._exit(0)

    timer = threading.Timer(GRACE_SECONDS, leave)
    timer.daemon = True
    timer.start()
