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
    blocks: bool = False
    approved: bool = False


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
        self.before_mass_change = None  # The standing before the first counted change.

    @property
    def deletion(self):
        return max((version for version, status in self.said if status == "Deleted"), default=-1)

    def _status_after(self, said, snapshot):
        deletion = max((version for version, status in said if status == "Deleted"), default=-1)
        if deletion >= max(snapshot, 0):
            return "Deleted"
        living = [(version, status == "Blocked") for version, status in said if status != "Deleted"]
        return "Blocked" if max(living, default=(0, False))[1] else "Active"

    @property
    def standing(self):
        """Return Talent's status without a hold's block, the company and the phone."""
        return self.row and (self._status_after(self.said, self.snapshot), *self.row[:2])

    @property
    def talents_status(self):
        status = self._status_after(self.said, self.snapshot)
        is_held = any(each.blocks for each in self.letters)
        return "Blocked" if is_held and status == "Active" else status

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
                approved = letter.approved or letter.code == "HELD"
                self._judge(letter.event, False, approved=approved, counts=letter.code != "HELD")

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

    def _judge(self, event, in_order, was_held=False, approved=False, counts=True):
        old = self.standing
        self._take(event, in_order, was_held, approved)
        if counts and old and self._is_counted(old, self.standing):
            self._count(old)

    def _is_counted(self, old, new):
        if old[0] != new[0] or new[0] == "Deleted":
            return old[0] != new[0]
        return any(was not in (None, now) for was, now in zip(old[1:], new[1:], strict=True))

    def _count(self, standing):
        if self.own_status == "Active":
            self.before_mass_change = self.before_mass_change or standing

    def _take(self, event, in_order, was_held, approved):
        version, status, payload = version_of(event), said_by(event), event["Payload"]
        if in_order and self.row and version <= self.version:
            return
        if is_snapshot(event) and version <= self.snapshot:
            return
        is_watched = was_held or (self.world.mass_change and self.own_status == "Active")
        if self.row and is_watched and not approved and (harm := self._harm(event)):
            if not was_held:
                self._count(self.standing)
            self._hold(event, blocks=bool(harm & {"deletes", "moves", "replaces the phone"}))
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
            is_rival = self._is_investors(payload["PhoneNumber"])
            self.letters.append(Letter(event, code, is_rival, approved=approved))

    def _supersede(self, version, applies):
        self.letters = [
            each
            for each in self.letters
            if not each.event
            or version_of(each.event) >= version + applies
            or (each.code == "HELD" and not applies)
        ]

    def _take_away(self, company, phone):
        if self.row:
            kept = [
                old if old == new else None
                for old, new in zip(self.row[:2], (company, phone), strict=True)
            ]
            self._write((*kept, self.row[2]))

    def _harm(self, event):
        """Return the reasons to hold the event. What it puts back as it was is none."""
        version, payload, now = version_of(event), event["Payload"], self.standing
        before = (self.own_status == "Active" and self.before_mass_change) or now
        snapshot = version if is_snapshot(event) else self.snapshot
        status = self._status_after([*self.said, (version, said_by(event))], snapshot)
        if status == "Deleted":
            return set() if status in (now[0], before[0]) else {"deletes"}
        strictness = ["Active", "Blocked", "Deleted"].index
        lifts = strictness(status) < strictness(now[0]) and before[0] not in ("Active", status)
        harm = {"lifts"} if lifts else set()
        if is_snapshot(event):
            company, phone = payload["TenantId"], payload["PhoneNumber"]
            if company not in (now[1], before[1]) and now[1]:
                harm.add("moves")
            if phone not in (now[2], before[2]) and now[2]:
                harm.add("replaces the phone" if phone else "clears the phone")
        return harm

    def _hold(self, event, blocks):
        if is_snapshot(event):
            self._supersede(version_of(event), applies=False)
        self.letters.append(Letter(event, "HELD", blocks=blocks))
        if said_by(event) == "Blocked":
            self._hear(version_of(event), "Blocked")
        self._write(self.row)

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
        lost_number = self.row is not None and self.row[1] not in (None, row[1])
        self.row = row
        if moved or lost_number or self.talents_status != "Active":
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
