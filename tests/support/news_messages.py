"""Builders for what any PIN publisher may put on pin.identity.*. Keywords are payload fields."""

import json
from typing import Any
from uuid import UUID, uuid4

Body = dict[str, Any]

USER = UUID("11111111-1111-4111-8111-111111111111")
COMPANY = UUID("22222222-2222-4222-8222-222222222222")
FILE = UUID("33333333-3333-4333-8333-333333333333")
PHONE, EMAIL = "+79160000042", "sample.author@example.com"


def _envelope(event_type: str, version: int, payload: Body) -> Body:
    return {
        "EventId": str(uuid4()),
        "EventType": event_type,
        "OccurredAt": f"2026-12-01T09:{version % 60:02}:00.0000000+03:00",
        "ContractVersion": 1,
        "Payload": {"Version": version} | payload,
    }


def user(version: int = 1, id: UUID = USER, **fields: object) -> Body:
    payload = {
        "UserId": id,
        "CompanyId": COMPANY,
        "Type": "DeveloperManager",
        "Status": "Active",
        "Name": {"FirstName": "Имя", "LastName": "Фамилия", "MiddleName": "Отчество"},
        "PhoneNumber": PHONE,
        "Email": EMAIL,
    }
    return _envelope("UserUpsertedKafkaEvent", version, payload | fields)


def company(version: int = 1, id: UUID = COMPANY, **fields: object) -> Body:
    payload = {
        "CompanyId": id,
        "Name": "Компания",
        "Slug": "kompaniia",
        "Type": "Developer",
        "Status": "Active",
        "LogoFileId": None,
    }
    return _envelope("CompanyUpsertedKafkaEvent", version, payload | fields)


def blocked(version: int, id: UUID = USER, **fields: object) -> Body:
    return _envelope("UserBlockedKafkaEvent", version, {"UserId": id} | fields)


def suspended(version: int, id: UUID = COMPANY, **fields: object) -> Body:
    payload = {"CompanyId": id, "Reason": "TalentBlocked"}
    return _envelope("CompanySuspendedKafkaEvent", version, payload | fields)


def encode(body: Body) -> bytes:
    """Write text as UTF-8, and a lone surrogate as its JSON escape."""
    return json.dumps(body, ensure_ascii=False, default=str).encode(errors="backslashreplace")


def is_about_a_company(body: Body) -> bool:
    return str(body.get("EventType")).startswith("Company")
