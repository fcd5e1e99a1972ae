"""Talent's events as they come on the wire. Keywords replace or add fields of the payload."""

import itertools
import uuid

COMPANY = "c0000000-0000-4000-8000-000000000001"
OTHER_COMPANY = "c0000000-0000-4000-8000-000000000002"
USER = "a0000000-0000-4000-8000-000000000001"
OTHER_USER = "a0000000-0000-4000-8000-000000000002"
INVESTOR = "b0000000-0000-4000-8000-000000000001"
PHONE, OTHER_PHONE, THIRD_PHONE = "+79161234567", "+79167654321", "+79160001122"
OCCURRED_AT = "2026-12-01T09:30:00.1234567+03:00"

_numbers = itertools.count(1)


def new_id():
    return str(uuid.uuid4())


def new_phone():
    return f"+7903{next(_numbers):07}"


def envelope(event_type, payload, at=OCCURRED_AT):
    return {
        "EventId": new_id(),
        "EventType": event_type,
        "OccurredAt": at,
        "CorrelationId": "req-42",
        "Payload": payload,
    }


def tenant(version=1, id=COMPANY, at=OCCURRED_AT, **fields):
    payload = {
        "Id": id,
        "Name": "ООО «Северный квартал»",
        "Type": "Developer",
        "Status": "Active",
        "LogoFileId": None,
        "Version": version,
        "Requisites": {
            "LegalName": "ООО «СК»",
            "Inn": "0274000001",
            "Kpp": "027401001",
            "Ogrn": "1020200000001",
            "LegalAddress": "Уфа, ул. Образцовая, 1",
        },
    }
    return envelope("TenantUpsertedEvent", payload | fields, at)


def user(version=1, id=USER, at=OCCURRED_AT, **fields):
    payload = {
        "Id": id,
        "TenantId": COMPANY,
        "FullName": full_name(),
        "PhoneNumber": PHONE,
        "Email": "sample.manager@example.com",
        "Status": "Active",
        "Version": version,
    }
    return envelope("UserUpsertedEvent", payload | fields, at)


def full_name(first="Образец", last="Образцова", middle="Образцовна"):
    return {"FirstName": first, "LastName": last, "MiddleName": middle}


def manager(id, version=1, **fields):
    """Return a snapshot of a user with a number of its own, unless the fields say otherwise."""
    return user(version, id, **{"PhoneNumber": new_phone()} | fields)


def with_fields(event, **fields):
    """Return a copy of the event, under the same EventId, with those fields of its payload changed."""
    return event | {"Payload": event["Payload"] | fields}


def without(event, *path):
    """Return a copy of the event that lacks the member at that path."""
    name, *rest = path
    if rest:
        return event | {name: without(event[name], *rest)}
    less = dict(event)
    del less[name]
    return less


def phoneless(version, **fields):
    """Return a snapshot of the usual user that leaves PhoneNumber out."""
    return without(user(version, **fields), "Payload", "PhoneNumber")


def _status(event_type, default_id):
    def build(version, id=default_id, at=OCCURRED_AT):
        return envelope(event_type, {"Id": id, "Version": version}, at)

    return build


user_blocked = _status("UserBlockedEvent", USER)
user_unblocked = _status("UserUnblockedEvent", USER)
user_deleted = _status("UserDeletedEvent", USER)
tenant_blocked = _status("TenantBlockedEvent", COMPANY)
tenant_unblocked = _status("TenantUnblockedEvent", COMPANY)
tenant_deleted = _status("TenantDeletedEvent", COMPANY)
