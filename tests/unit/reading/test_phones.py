"""A phone number, however it is written."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from domain.wire.phones import normalise
from tests.support import builders as b
from tests.support.records import read


@pytest.mark.parametrize(
    "written",
    [
        "8 (916) 123-45-67",
        "79161234567",
        "9161234567",
        "+7 916 123 45 67",
        " +7\u00a0916\u00a0123\u201145\u201167 ",
        79161234567,
        "\u202d+7 916 123-45-67\u202c",
    ],
)
def test_a_number_without_a_country_code_is_read_in_the_region(written):
    assert read(b.user(PhoneNumber=written)).user.phone_number == "+79161234567"


def test_the_region_is_a_setting_and_a_country_code_overrules_it():
    national = read(b.user(PhoneNumber="020 7946 0000"), phone_region="GB")
    assert national.user.phone_number == "+442079460000"
    assert read(b.user(PhoneNumber="+44 20 7946 0000")).user.phone_number == "+442079460000"


def test_a_possible_number_in_an_unknown_range_is_kept():
    assert read(b.user(PhoneNumber="+7 200 123-45-67")).user.phone_number == "+72001234567"


@pytest.mark.parametrize(
    "written",
    ["123-45-67", "12", "+7916123456789", "8 916 CALL-NOW", "+79161234567 доб. 5", "-", False, []],
)
def test_no_possible_number_letters_or_no_area_code_is_a_flaw(written):
    event = read(b.user(PhoneNumber=written))
    assert event.flaw.detail.startswith("PhoneNumber")
    assert (event.user.phone_number, event.user.phone_unreadable) == (None, True)


@settings(derandomize=True, database=None, deadline=None)
@given(st.integers(0, 10**9 - 1), st.sampled_from(["RU", "KZ", "US"]))
def test_the_shortcut_for_mobile_numbers_agrees_with_the_library(digits, region):
    assert normalise(f"+79{digits:09}", region) == normalise(f"+7.9{digits:09}", region)


@settings(derandomize=True, database=None, deadline=None, max_examples=500)
@given(st.from_regex(r"(\+7|7|8|)[ -]?\(?9[0-9]{2}\)?([ -]?[0-9]{2,3}){3}", fullmatch=True))
def test_the_shortcut_for_national_spellings_agrees_with_the_library(written):
    # A space at the end turns the shortcut off.
    assert normalise(written, "RU") == normalise(f"{written} ", "RU")


@pytest.mark.parametrize(
    "written",
    [
        *("+7 (495) 555-01-42 (1234)", "+7 495 555-01-42 1234", "+49 30 123456 (12)"),
        *("8 916 555-01-4", "8916555014", "7 916 555-01-4", "8 (343) 555-01-4", "+7 916 555-01-4"),
    ],
)
def test_an_extension_or_a_missing_digit_never_gives_some_other_number(written):
    assert normalise(written, "RU") is None


@pytest.mark.parametrize("written", ["0000000000", "0501234567", "2001234567", "8 200 123-45-67"])
def test_a_number_in_an_unknown_range_needs_its_plus(written):
    assert normalise(written, "RU") is None


@pytest.mark.parametrize("written", ["8125550142.0", "8352123456.0", "+7916123456.0"])
def test_a_spreadsheets_decimal_zero_is_no_digit_of_a_number(written):
    assert normalise(written, "RU") is None
    assert normalise("8.916.123.45.60", "RU") == "+79161234560"


def test_an_area_code_may_begin_like_a_prefix():
    assert normalise("812 555-01-42", "RU") == normalise("8 812 555-01-42", "RU") == "+78125550142"
    assert normalise("7015550142", "KZ") == "+77015550142"
