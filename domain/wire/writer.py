"""Writes an event as Talent would, for an entry that has no record of its own to replay."""

from msgspec import json

from domain.events import Event
from domain.records import Record


def record_of(event: Event, position: str, timestamp: int) -> Record:
    payload: dict[str, object] = {"Id": event.aggregate_id, "Version": event.version}
    if user := event.user:
        name = {"FirstName": user.first_name, "LastName": user.last_name}
        payload |= {
            "TenantId": user.company_id,
            "FullName": name | {"MiddleName": user.middle_name},
            "PhoneNumber": "unreadable" if user.phone_unreadable else user.phone_number,
            "Email": user.email,
        }
    if tenant := event.tenant:
        codes = {"Inn": tenant.inn, "Kpp": tenant.kpp, "Ogrn": tenant.ogrn}
        requisites = {"LegalName": tenant.legal_name, "LegalAddress": tenant.legal_address} | codes
        payload |= {
            "Name": tenant.name,
            "Type": tenant.type,
            "LogoFileId": tenant.logo_file_id,
            "Requisites": requisites,
        }
    envelope = {
        "EventId": event.id,
        "EventType": f"{event.aggregate_type}{event.kind}Event",
        "OccurredAt": event.occurred_at,
        "CorrelationId": event.correlation_id,
        "Payload": payload | ({"Status": event.status} if event.is_snapshot else {}),
    }
    # An imported record is read in this standard form, whatever ENVELOPE says.
    return Record(position, json.encode(envelope), timestamp, event.aggregate_type, imported=True)
