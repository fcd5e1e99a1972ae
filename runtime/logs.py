"""JSON lines on stderr, for our own logs and for those of libraries."""

import logging
import sys
import traceback
from datetime import UTC, datetime

import msgspec
import structlog
from structlog.typing import EventDict, FilteringBoundLogger

log: FilteringBoundLogger = structlog.get_logger()

_encoder = msgspec.json.Encoder(enc_hook=str)


def describe(error: BaseException) -> str:
    """An error's type and place. Its own text is left out: it may quote a row's values."""
    place = "".join(
        f" at {frame.name}:{frame.lineno}"
        for frame in traceback.extract_tb(error.__traceback__)[-1:]
    )
    return type(error).__name__ + place


def _render(_logger: object, level: str, line: EventDict) -> bytes:
    if isinstance(error := line.pop("exc_info", None), BaseException):
        line["exception"] = type(error).__name__
        line["stack"] = [
            f"{frame.filename}:{frame.lineno} {frame.name}"
            for frame in traceback.extract_tb(error.__traceback__)
        ]
    return _encoder.encode({"time": datetime.now(UTC), "level": level, **line})


class _LibraryHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else None
        level = min(record.levelno // 10 * 10, logging.CRITICAL)
        log.log(level, record.getMessage(), logger=record.name, exc_info=error)


def configure_logs() -> None:
    structlog.configure(
        processors=[_render],
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
        logger_factory=structlog.BytesLoggerFactory(sys.stderr.buffer),
        cache_logger_on_first_use=True,
    )
    logging.basicConfig(handlers=[_LibraryHandler()], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
