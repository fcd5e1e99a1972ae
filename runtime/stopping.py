"""Stopping on SIGTERM or Ctrl-C: finish what is held, but never take more than ten seconds."""

import atexit
import os
import signal
import threading
from typing import NoReturn

from runtime.logs import log

GRACE_SECONDS = 8
_SIGNALS = (signal.SIGTERM, signal.SIGINT)


def stop_signal() -> threading.Event:
    """An event that is set when the process is asked to stop. Not for a process that forks."""
    stop = threading.Event()
    reader, writer = os.pipe()

    def listen() -> None:
        while os.read(reader, 1)[0] not in _SIGNALS:
            pass
        stop.set()
        exit_after_grace()

    # A handler runs only once a call to Kafka has returned. The pipe is written at once.
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer)
    for number in _SIGNALS:
        signal.signal(number, lambda *_: None)
    threading.Thread(target=listen, daemon=True).start()
    return stop


def exit_after_grace() -> None:
    """Leave anyway if a frozen service blocks the way out. Uncommitted work is done again."""

    def give_up() -> None:
        log.warning("stopped without waiting any longer")
        os._exit(0)

    timer = threading.Timer(GRACE_SECONDS, give_up)
    timer.daemon = True
    timer.start()


def exit_now(code: int = 0) -> NoReturn:
    """End a role. Python would take seconds to free its objects, and no timer runs meanwhile."""
    atexit._run_exitfuncs()
    os._exit(code)
