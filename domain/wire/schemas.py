"""What the decoders of a record share."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

# From the bytes behind the registry's prefix, to the record's name and what JSON would hold.
Decoder = Callable[[bytes], tuple[str, object]]

_EPOCH = datetime.fromtimestamp(0, UTC)


def plain_symbol(enum: str, symbol: str) -> str:
    """`USER_STATUS_ACTIVE` of the enum `UserStatus` or `Status` is `ACTIVE`."""
    words = re.findall(r"[A-Z]?[a-z0-9]+|[A-Z0-9]+", enum.rpartition(".")[2])
    return (
        re.sub(rf"^(.*?_)?{words[-1]}_(?=.)", "", symbol, count=1, flags=re.I) if words else symbol
    )


def moment(microseconds: int) -> datetime | str:
    """A time that cannot be must spoil only its own field."""
    try:
        return _EPOCH + timedelta(microseconds=microseconds)
    except OverflowError:
        return "out of range"
