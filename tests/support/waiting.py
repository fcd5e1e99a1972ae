"""Waiting for a condition, never for a fixed time."""

import inspect
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def wait_for(condition: Callable[[], T | None], seconds: float = 60) -> T:
    """Return the condition's first truthy value. Fail the test if none comes in time."""
    __tracebackhide__ = True
    deadline = time.monotonic() + seconds
    pause = 0.01
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"Still {value!r} after {seconds:g} s: {_source(condition)}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.2)
    return value


def _source(condition: Callable[[], object]) -> str:
    try:
        return inspect.getsource(condition).strip()
    except (OSError, TypeError):
        return repr(condition)
