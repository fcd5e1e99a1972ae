"""Random histories of Talent, and a model of where they must end that shares no code with the sync."""

import uuid
from collections import defaultdict

from tests.support import builders as b
from tests.support import stored


def history(random, length, companies, users, first_number=0):
    """Return random events in the order in which they happened. Live users never share a number."""
    new_id = lambda: str(uuid.UUID(int=random.getrandbits(128), version=4))  # noqa: E731
    company_ids, user_ids = [new_id() for _ in range(companies)], [new_id() for _ in range(users)]
    free = [f"+7916{first_number + number:07}" for number in range(users + 2)]
    phones, employers, versions = {}, {}, defaultdict(int)

    def step(key, snapshot, blocked, unblocked, deleted):
        first, versions[key] = key not in versions, versions[key] + random.choice([1, 1, 3])
        if first or random.random() < 0.6:
            status = random.choices(["Active", "Blocked", "Deleted"], [8, 2, 1])[0]
            return snapshot(versions[key], id=key, Status=status)
        return random.choices([blocked, unblocked, deleted], [3, 3, 1])[0](versions[key], key)

    def company_step(key):
        event = step(key, b.tenant, b.tenant_blocked, b.tenant_unblocked, b.tenant_deleted)
        if "Name" in event["Payload"]:
            event["Payload"]["Name"] = f"Квартал {random.randrange(5)}"
        return event

    def user_step(key):
        event = step(key, b.user, b.user_blocked, b.user_unblocked, b.user_deleted)
        payload = event["Payload"]
        if "Status" in payload:
            if key not in phones or random.random() < 0.3:
                # Mostly one that has just been given up, so that handovers race.
                number = free.pop(-random.randint(1, min(3, len(free))))
                free.extend([phones[key]] if key in phones else [])
                phones[key] = number
            if key not in employers or random.random() < 0.2:
                employers[key] = random.choice(company_ids)
            name = b.full_name(last=f"Образцова-{versions[key]}")
            payload |= {"PhoneNumber": phones[key], "TenantId": employers[key], "FullName": name}
        if key in phones and "Deleted" in (event["EventType"][4:-5], payload.get("Status")):
            free.append(phones.pop(key))
        return event

    events = [company_step(key) for key in company_ids]
    while len(events) < length:
        of_company = random.random() < 0.1
        events.append(
            company_step(random.choice(company_ids))
            if of_company
            else user_step(random.choice(user_ids))
        )
    return events


def delivery(random, events, delay, duplicates=0.1):
    """Make each event up to `delay` places late, and double some. Each aggregate keeps its order."""
    timed, last = [], defaultdict(float)
    for place, event in enumerate(events):
        key = event["Payload"]["Id"]
        last[key] = max(last[key], place + random.random() * delay) + 1e-6
        timed.append((last[key], event))
        if random.random() < duplicates:
            timed.append((last[key] + random.random() * delay + 1e-7, event))
    return [event for _, event in sorted(timed, key=lambda pair: pair[0])]


def model(events):
    """Return each id's newest snapshot, with the Status and Version that all its events give."""
    ends = {}
    for event in sorted(events, key=lambda event: event["Payload"]["Version"]):
        payload, kind = event["Payload"], event["EventType"]
        end = ends.setdefault(payload["Id"], {"CompaniesSinceDeletion": None})
        end |= payload
        if "Upserted" not in kind and end["Status"] != "Deleted":
            end["Status"] = (
                "Deleted" if "Deleted" in kind else "Active" if "Unblocked" in kind else "Blocked"
            )
        if end["Status"] == "Deleted":
            end["CompaniesSinceDeletion"] = set()
        elif end["CompaniesSinceDeletion"] is not None:
            end["CompaniesSinceDeletion"].add(end.get("TenantId"))
    return ends


COMPANY_STATUS = {"Active": "Active", "Blocked": "Suspended", "Deleted": "Archived"}
USER_STATUS = {"Active": "Invited", "Blocked": "Blocked", "Deleted": "Archived"}


def assert_tables_match(db, ends):
    def by_id(query):
        return {row.pop("id"): tuple(row.values()) for row in db.rows(query)}

    companies = {key: end for key, end in ends.items() if "Name" in end}
    users = {key: end for key, end in ends.items() if "Name" not in end}
    assert_same(
        by_id("SELECT id::text, name, status, replica_version FROM identity.companies"),
        {
            key: (end["Name"], COMPANY_STATUS[end["Status"]], end["Version"])
            for key, end in companies.items()
        },
    )
    assert_same(
        by_id(
            "SELECT id::text, company_id::text, last_name, phone_number, status, replica_version "
            "FROM identity.users"
        ),
        {
            key: (
                end["TenantId"],
                end["FullName"]["LastName"],
                end["PhoneNumber"],
                USER_STATUS[end["Status"]],
                end["Version"],
            )
            for key, end in users.items()
        },
    )
    assert_same(
        by_id(
            "SELECT external_id::text AS id, status, last_applied_version FROM identity.talent_sync_states"
        ),
        {key: ("Synced", end["Version"]) for key, end in ends.items()},
    )
    roles = by_id(
        "SELECT user_id::text AS id, array_agg(scope_id::text) FROM identity.role_assignments "
        "WHERE revoked_at IS NULL GROUP BY 1"
    )
    # A restored user has no role until it moves.
    assert_same(
        roles,
        {
            key: ([end["TenantId"]],)
            for key, end in users.items()
            if end["CompaniesSinceDeletion"] is None or len(end["CompaniesSinceDeletion"]) > 1
        },
    )
    assert stored.open_entries(db) == []
    assert db.rows("SELECT * FROM identity.care_tickets WHERE status = 'Open'") == []


def assert_same(found, expected):
    """Assert that two dicts are equal, with a message that stays short for 100,000 keys."""
    wrong = [key for key in found.keys() | expected.keys() if found.get(key) != expected.get(key)]
    examples = [
        {"id": key, "found": found.get(key), "expected": expected.get(key)} for key in wrong[:3]
    ]
    assert not wrong, f"{len(wrong)} differ, such as {examples}"
