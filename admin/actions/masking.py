"""Names, phones and emails as operators see them unless they ask for more."""

from typing import Any

from msgspec import Struct
from msgspec.structs import asdict


def _initial(text: str) -> str:
    return text[:1] + "***"


def _phone(number: str) -> str:
    """Enough to check against what a caller says, and too little to dial."""
    return number[:2] + "*" * (len(number) - 4) + number[-2:] if len(number) > 6 else "***"


def _email(address: str) -> str:
    return "@".join(_initial(part) for part in address.split("@", 1))


_MASKS = {
    "first_name": _initial,
    "last_name": _initial,
    "middle_name": _initial,
    "phone_number": _phone,
    "email": _email,
}


def shown(row: Struct, revealed: bool) -> dict[str, Any]:
    """The fields of a row or a snapshot. Every view of one goes through here."""
    return {
        name: _MASKS[name](value) if value and name in _MASKS and not revealed else value
        for name, value in asdict(row).items()
    }
