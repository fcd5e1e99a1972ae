"""One user as the manual's rules describe it, step by step. It shares no code with the sync."""

from dataclasses import dataclass, field

DEFAULT_ROLE = "developer-manager"


@dataclass
class World:
    companies: set = field(default_factory=set)
    investors_number: str | None = None
    mass_change: bool = False


@dataclass(eq=False)
class Letter:
    event: dict | None  # None for a record that cannot be read.
    code: str
    wants_investors_number: bool = False


def said_by(event):
    kind = event["EventType"].removeprefix("User").removesuffix("Event")
    return {"Upserted": event["Payload"].get("Status"), "Unblocked": "Active"}.get(kind, kind)


def version_of(event):
    return event["Payload"]["Version"]


def is_snapshot(event):
    return event is not None and "Upserted" in event["EventType"]


class ReferenceUser:
    def __init__(self, world):
        self.world = world
        self.row = None  # company, phone, last_name
        self.own_status = "Invited"
        self.said = []  # (version, status)
        self.snapshot = self.version = -1
        self.roles, self.sessions = [], 0
        self.letters, self.event_ids = [], set()
        self.has_ticket = self.has_state = False
        self.companies_since_deletion = None

    @property
    def deletion(self):
        return max((version for version, status in self.said if status == "Deleted"), default=-1)

    @property
    def talents_status(self):
        if self.deletion >= max(self.snapshot, 0):
            return "Deleted"
        living = [
            (version, status == "Blocked") for version, status in self.said if status != "Deleted"
        ]
        return "Blocked" if max(living, default=(0, False))[1] or self.held_deletions else "Active"

    @property
    def held_deletions(self):
        return [
            each
            for each in self.letters
            if each.code == "HELD" and said_by(each.event) == "Deleted"
        ]

    @property
    def status(self):
        return {"Deleted": "Archived", "Blocked": "Blocked"}.get(
            self.talents_status, self.own_status
        )

    @property
    def sync_status(self):
        codes = {letter.code for letter in self.letters}
        if not self.has_state:
            return None
        return "Conflict" if "PHONE_CONFLICT" in codes else "DeadLettered" if codes else "Synced"

    @property
    def snapshots_aside(self):
        return [letter for letter in self.letters if is_snapshot(letter.event)]

    def receives(self, *events, imported=False):
        for event in events:
            if event is None:
                self.letters.append(Letter(None, "INVALID_EVENT"))
                continue
            resent = [
                each
                for each in self.letters
                if each.event and each.event["EventId"] == event["EventId"]
            ]
            self.letters = [each for each in self.letters if each not in resent]
            if resent or event["EventId"] not in self.event_ids:
                self._judge(
                    event, not (imported or resent), any(each.code == "HELD" for each in resent)
                )
            self.event_ids.add(event["EventId"])
        self._settle()

    def retries(self, letters):
        self._retry(letters)
        self._settle()

    def discards(self, letters):
        self.letters = [each for each in self.letters if each not in letters]
        self._settle()

    def _retry(self, letters):
        for letter in letters:
            if letter in self.letters and letter.event:
                self.letters.remove(letter)
                self._judge(letter.event, in_order=False, approved=letter.code == "HELD")

    def _settle(self):
        conflicts = [each for each in self.letters if each.code == "PHONE_CONFLICT"]
        self._retry([each for each in conflicts if version_of(each.event) <= self.deletion])
        rivalry = any(
            each.wants_investors_number and version_of(each.event) > self.deletion
            for each in self.letters
        )
        self.has_ticket = rivalry and (
            self.has_ticket or any(each in self.letters for each in conflicts)
        )
        self.has_state |= self.version >= 0 or bool(self.letters)

    def _judge(self, event, in_order, was_held=False, approved=False):
        version, status, payload = version_of(event), said_by(event), event["Payload"]
        if in_order and self.row and version <= self.version:
            return
        if is_snapshot(event) and version <= self.snapshot:
            return
        if not approved and self._is_held(event, was_held):
            self._hold(event)
            return
        if not is_snapshot(event):
            self._hear(version, status)
            self.version = max(self.version, version)
            self._write(self.row)
            return
        outdated = any(version_of(each.event) > version for each in self.snapshots_aside)
        code = None if outdated else self._obstacle(payload)
        applies = not outdated and code is None
        if not outdated:
            self._supersede(version, applies)
        if applies:
            self.snapshot, self.version = version, max(self.version, version)
        if applies or status != "Active":
            self._hear(version, status)
        if self.companies_since_deletion is not None and version > self.deletion:
            self.companies_since_deletion.add(payload["TenantId"])
        new = (payload["TenantId"], payload["PhoneNumber"], payload["FullName"]["LastName"])
        if applies:
            self._write(new)
        else:
            self._take_away(*new[:2])
        if code:
            self.letters.append(Letter(event, code, self._is_investors(payload["PhoneNumber"])))

    def _supersede(self, version, applies):
        self.letters = [
            each
            for each in self.letters
            if not each.event
            or version_of(each.event) >= version + applies
            or (each in self.held_deletions and not applies)
        ]

    def _take_away(self, company, phone):
        if self.row:
            kept = [
                old if old == new else None
                for old, new in zip(self.row[:2], (company, phone), strict=True)
            ]
            self._write((*kept, self.row[2]))

    def _is_held(self, event, was_held):
        if not self.row or self.status == "Archived":
            return False
        deletes = said_by(event) == "Deleted" and version_of(event) >= self.snapshot
        clears = is_snapshot(event) and self.row[1] and not event["Payload"]["PhoneNumber"]
        return (deletes or clears) and (
            was_held or (self.world.mass_change and self.own_status == "Active")
        )

    def _hold(self, event):
        version, status = version_of(event), said_by(event)
        if is_snapshot(event):
            self._supersede(version, applies=False)
        self.letters.append(Letter(event, "HELD"))
        if status == "Deleted":
            self._write(self.row)
            return
        if status == "Blocked":
            self._hear(version, status)
        if self.companies_since_deletion is not None and version > self.deletion:
            self.companies_since_deletion.add(event["Payload"]["TenantId"])
        self._take_away(event["Payload"]["TenantId"], self.row[1])

    def _obstacle(self, payload):
        if not isinstance(payload["Email"], str):
            return "INVALID_EVENT"
        if payload["TenantId"] not in self.world.companies:
            return "COMPANY_NOT_FOUND"
        archived = payload["Status"] == "Deleted" or payload["Version"] <= self.deletion
        if self._is_investors(payload["PhoneNumber"]) and not archived:
            return "PHONE_CONFLICT"
        return None

    def _is_investors(self, number):
        return number is not None and number == self.world.investors_number

    def _hear(self, version, status):
        self.said.append((version, status))
        if status == "Deleted" == self.talents_status:
            self.companies_since_deletion = set()

    def _write(self, row):
        if row is None:
            return
        moved = self.row is None or self.row[0] != row[0]
        self.row = row
        if moved or self.talents_status != "Active":
            self.sessions = 0
        if moved:
            self.roles = [role for role in self.roles if role[1] is None]
        restored = (
            self.companies_since_deletion is not None and len(self.companies_since_deletion) < 2
        )
        if self.status == "Archived":
            self.roles = []
        elif moved and row[0] and not restored:
            self.roles.append((DEFAULT_ROLE, row[0]))
