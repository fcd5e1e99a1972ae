"""Phone numbers as E.164."""

import re

import phonenumbers
from phonenumbers import PhoneNumberFormat, ValidationResult

# The library would dial letters as a keypad does and drop an extension: another person's number.
_DIGITS_AND_PUNCTUATION = re.compile(r"[0-9+().\s/\u2010-\u2015-]+")
# Nearly every number comes like this, and parsing one costs more than the rest of its event.
_RUSSIAN_MOBILE_AS_E164 = re.compile(r"\+79[0-9]{9}")


def normalise(text: str, region: str) -> str | None:
    """The number, or None if the text is no possible one. Unassigned ranges are accepted."""
    if _RUSSIAN_MOBILE_AS_E164.fullmatch(text):
        return text
    if not _DIGITS_AND_PUNCTUATION.fullmatch(text):
        return None
    try:
        number = phonenumbers.parse(" ".join(text.split()), region)
    except phonenumbers.NumberParseException:
        return None
    if phonenumbers.is_possible_number_with_reason(number) != ValidationResult.IS_POSSIBLE:
        return None
    e164 = phonenumbers.format_number(number, PhoneNumberFormat.E164)
    return e164 if len(e164) <= len("+") + 15 else None
