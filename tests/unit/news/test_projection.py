"""The mapping, and what is decided where the requirement is silent. No database is needed."""

from datetime import UTC, datetime

import pytest
from msgspec.structs import asdict

from news.decoding import read
from news.projection import Kind, Projected, project
from tests.support.news import has
from tests.support.news_messages import (
    COMPANY,
    FILE,
    Body,
    blocked,
    company,
    encode,
    is_about_a_company,
    suspended,
    user,
)

NOW = datetime(2027, 1, 1, tzinfo=UTC)


def after(*bodies: Body) -> tuple[dict[str, object], Projected]:
    """Project the events, and return the replica and what the last event did to it."""
    kind = Kind.COMPANY if is_about_a_company(bodies[0]) else Kind.AUTHOR
    readings = [read(kind, encode(body), {}, NOW) for body in bodies]
    assert [reading.rejection for reading in readings if reading.rejection] == []
    replica, outcomes = project(None, [reading.event for reading in readings if reading.event])
    return asdict(replica), outcomes[-1]


@pytest.mark.parametrize(
    "kind", ["Investor", "DeveloperManager", "Agent", "AgencyManager", "PinEmployee"]
)
def test_a_known_user_type_keeps_its_name(kind: str) -> None:
    author, outcome = after(user(Type=kind))
    assert (author["type"], outcome.unknown_enums) == (kind, [])


@pytest.mark.parametrize("kind", ["Notary", 4, None])
@pytest.mark.parametrize(("company_id", "nearest"), [(COMPANY, "Agent"), (None, "Investor")])
def test_the_nearest_type_is_agent_with_a_company_and_investor_without(
    kind: object, company_id: object, nearest: str
) -> None:
    author, outcome = after(user(Type=kind, CompanyId=company_id))
    assert (author["type"], outcome.unknown_enums) == (nearest, ["user_type"])


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (user(Status="Invited"), "Active"),
        (user(Status="Active"), "Active"),
        (user(Status="Blocked"), "Blocked"),
        (user(Status="Archived"), "Archived"),
        (user(Status="Deleted"), "Archived"),
        (company(Status="Pending"), "Active"),
        (company(Status="Active"), "Active"),
        (company(Status="Suspended"), "Suspended"),
        (company(Status="Archived"), "Suspended"),
    ],
)
def test_known_statuses_map_without_a_warning(body: Body, status: str) -> None:
    replica, outcome = after(body)
    assert (replica["status"], outcome.unknown_enums) == (status, [])


@pytest.mark.parametrize("status", [0, 1, None, True, "", "active", ["Active"], "Active\0"])
def test_a_status_that_is_no_known_name_fails_closed(status: object) -> None:
    author, outcome = after(user(Status=status))
    assert (author["status"], outcome.unknown_enums) == ("Blocked", ["user_status"])
    firm, outcome = after(company(Status=status))
    assert (firm["status"], outcome.unknown_enums) == ("Suspended", ["company_status"])


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ({"FirstName": " Имя ", "LastName": " Фамилия", "MiddleName": "Отчество"}, "Имя Фамилия"),
        ({"FirstName": "Имя", "LastName": None}, "Имя"),
        ({"LastName": "Фамилия"}, "Фамилия"),
        (None, ""),
    ],
)
def test_the_display_name_is_the_first_and_the_last_name(name: object, shown: str) -> None:
    assert after(user(Name=name))[0]["display_name"] == shown


def test_a_display_name_is_cut_only_past_384_characters() -> None:
    author, outcome = after(user(Name={"FirstName": "я" * 382, "LastName": "ю"}))
    assert (author["display_name"], outcome.cut_fields) == ("я" * 382 + " ю", [])
    author, outcome = after(user(Name={"FirstName": "я" * 382, "LastName": "юю"}))
    assert (author["display_name"], outcome.cut_fields) == ("я" * 382 + " ю", ["display_name"])


def test_a_company_name_is_cut_to_256() -> None:
    firm, outcome = after(company(Name="я" * 257))
    assert (firm["name"], outcome.cut_fields) == ("я" * 256, ["name"])


@pytest.mark.parametrize(
    ("kind", "stored"), [("Bank", "Bank"), ("B" * 33, "B" * 32), (2, "Unknown"), (None, "Unknown")]
)
def test_a_new_company_type_is_stored_as_it_comes_cut_to_32(kind: object, stored: str) -> None:
    firm, outcome = after(company(Type=kind))
    assert has(firm, type=stored, status="Active")
    assert outcome.unknown_enums == []


def test_a_snapshot_overwrites_every_field() -> None:
    author, _ = after(user(1, AvatarFileId=FILE), user(2, CompanyId=None, Type="Investor"))
    assert has(author, avatar_file_id=None, company_id=None, type="Investor")


def test_a_restriction_for_an_unknown_id_stores_a_placeholder() -> None:
    author, _ = after(blocked(7))
    assert has(author, display_name="", type="Investor", status="Blocked", source_version=7)
    firm, _ = after(suspended(7))
    assert has(firm, name="", type="Unknown", status="Suspended", source_version=7)


def test_the_next_snapshot_fills_a_placeholder() -> None:
    author, _ = after(blocked(7), user(8, Status="Blocked"))
    assert has(author, display_name="Имя Фамилия", type="DeveloperManager", status="Blocked")
    firm, _ = after(suspended(7), company(8))
    assert has(firm, name="Компания", type="Developer", status="Active")


def test_an_older_snapshot_does_not_undo_a_placeholder() -> None:
    author, outcome = after(blocked(7), user(6))
    assert has(author, display_name="", status="Blocked", source_version=7)
    assert outcome.action == "stale"


@pytest.mark.parametrize(
    "body",
    [
        blocked(2) | {"OccurredAt": "yesterday"},
        blocked(2) | {"OccurredAt": "0001-01-01T00:00:00+03:00"},
        blocked(2) | {"EventId": None},
        blocked(2) | {"EventId": {"a": 1}},
        blocked(2) | {"CorrelationId": "\ud800\0"},
        blocked(2, Name=7, Status="Active", CompanyId="?", Extra=10**400),
        user(2, Status="Blocked", PhoneNumber=7916, Email="\udc00\0"),
    ],
)
def test_a_block_is_not_lost_to_a_field_that_it_does_not_need(body: Body) -> None:
    assert has(after(user(1), body)[0], status="Blocked", display_name="Имя Фамилия")
    assert has(after(body)[0], status="Blocked", source_version=2)


def test_a_lone_surrogate_elsewhere_leaves_the_name_as_it_is() -> None:
    body = encode(company(Name="PAIR \\ud800", Slug="\ud800")).replace(b"PAIR", rb"\ud83c\udfe0")
    reading = read(Kind.COMPANY, body, {}, NOW)
    assert reading.event and asdict(reading.event)["name"] == "🏠 \\ud800"


def test_a_time_without_a_zone_is_utc() -> None:
    author, _ = after(user() | {"OccurredAt": "2026-12-01T09:30:00"})
    assert author["synced_at"] == datetime(2026, 12, 1, 9, 30, tzinfo=UTC)
