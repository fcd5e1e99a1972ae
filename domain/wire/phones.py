"""Normalises phone numbers to E.164."""

import re

from domain.wire.spelling import INVISIBLE

# The library turns letters into keypad digits and drops an extension. Either could give another
# person's number, so text with letters or an extension is refused.
_DIGITS_AND_PUNCTUATION = re.compile(r"[0-9+().\s/\u2010-\u2015-]+")
_BRACKETED_EXTENSION = re.compile(r"[0-9].*\([^(]*\)$")
# A spreadsheet writes a number as `8352123456.0`, and the extra zero can make it someone else's.
_DECIMAL_FRACTION = re.compile(r"[0-9]{7}\.0+$")
# Nearly every number is a Russian mobile, and parsing one costs more than the rest of its event.
_RUSSIAN_MOBILE_AS_E164 = re.compile(r"\+79[0-9]{9}")
_RUSSIAN_MOBILE = re.compile(
    r"(?:\+7|[78])?[ -]?\(?(9[0-9]{2})\)?[ -]?([0-9]{3})[ -]?([0-9]{2})[ -]?([0-9]{2})"
)


def normalise(text: str, region: str) -> str | None:
    """Return the number in E.164, or None if it is impossible or could be misread."""
    if _RUSSIAN_MOBILE_AS_E164.fullmatch(text):
        return text
    if region == "RU" and (mobile := _RUSSIAN_MOBILE.fullmatch(text)):
        return "+7" + "".join(mobile.groups())
    text = " ".join(INVISIBLE.sub("", text).split())
    if not _DIGITS_AND_PUNCTUATION.fullmatch(text) or _BRACKETED_EXTENSION.search(text):
        return None
    return None if _DECIMAL_FRACTION.search(text) else _parse(text, region)


def _parse(text: str, region: str) -> str | None:
    import phonenumbers  # It is slow to load, and a search seldom needs it.

    try:
        number = phonenumbers.parse(text, region)
    except phonenumbers.NumberParseException:
        return None
    # Check the length for fixed lines and mobiles only. The longer length of service numbers would
    # let a subscriber's number pass with an extension attached.
    length = phonenumbers.is_possible_number_for_type_with_reason(
        number, phonenumbers.PhoneNumberType.FIXED_LINE_OR_MOBILE
    )
    if length != phonenumbers.ValidationResult.IS_POSSIBLE:
        return None
    # `8 916 555-01-4` lacks a digit. It is long enough only if its prefix is read as part of it.
    groups = re.findall("[0-9]+", text)
    prefixes = (phonenumbers.ndd_prefix_for_region(region, True) or "+", str(number.country_code))
    if groups[0] in prefixes and "".join(groups) == phonenumbers.national_significant_number(
        number
    ):
        return None
    e164 = phonenumbers.format_number(number, phonenumbers.PhoneNumberFormat.E164)
    # A range may be newer than the library. But without a plus, the country is only our guess.
    is_sure = "+" in text or _RUSSIAN_MOBILE_AS_E164.fullmatch(e164)
    if not is_sure and not phonenumbers.is_valid_number(number):
        return None
    return e164 if len(e164) <= len("+") + 15 else None
