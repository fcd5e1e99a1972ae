"""Turns settings into the environment variables that the product reads."""

import json
from collections.abc import Mapping

from runtime.settings import PREFIX


def variables(**settings: object) -> dict[str, str]:
    """`task_size=1` becomes TALENT_SYNC_TASK_SIZE=1. None is empty, which reads as not set."""
    return {PREFIX + name.upper(): _text(value) for name, value in settings.items()}


def without_settings(env: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if not name.upper().startswith(PREFIX)}


def _text(value: object) -> str:
    if isinstance(value, dict | list):
        return json.dumps(value)
    return "" if value is None else str(value)
