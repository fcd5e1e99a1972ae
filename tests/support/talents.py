"""A Talent that keeps one user or tenant, changes it at random, and may announce that badly.

Its own `truth` is the oracle. Nothing here uses the sync's rules.
"""

import json
import time
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from uuid import UUID

from tests.support import builders as b

STEP_SECONDS, HOURS, YEARS = 600, 3 * 3600, 10**8
MATTERS = ("status", "fields")


@dataclass(frozen=True)
class Truth:
    status: str
    phone: str | None
    company: str | None
    version: int


@dataclass(frozen=True)
class Said:
    """Holds one event, as Talent meant it and as it went out."""

    truth: Truth
    kind: str
    version: int
    sound: dict
    sent: dict
    at: float  # Kafka's timestamp, in seconds.

    def __str__(self):
        flaw = "" if self.sent == self.sound else " flawed"
        fields = f" {self.truth.phone} {str(self.truth.company)[-4:]}" * (self.kind == "Upserted")
        stamp = self.sound["OccurredAt"][11:19]
        return f"{self.kind} v{self.version} {self.truth.status}{fields} at {stamp}{flaw}"


class Talent:
    def __init__(self, random, investors_phone, is_honest):
        self.random = random
        self.type = "User" if random.random() < 0.85 else "Tenant"
        self.id, self.late_company = (str(UUID(int=random.getrandbits(128))) for _ in range(2))
        self.phones = [b.new_phone(), b.new_phone(), b.new_phone(), None, investors_phone]
        self.companies = [b.COMPANY, b.COMPANY, b.OTHER_COMPANY, self.late_company]
        self.truth = Truth("Active", *self._some_fields(), version=0)
        self.now = time.time() - 86_400
        # With wrong Versions, wrong clocks and a wrong order at once, nothing tells which event is newest.
        self.faults = (
            set() if is_honest else {"flaws", *random.sample(["versions", "clock", "order"], 2)}
        )
        self.skew = random.choice(
            [0, 0, -HOURS, HOURS if is_honest or "clock" in self.faults else 0]
        )
        self.history = []  # What it has announced, less what a restore has lost.
        self.backlog = []  # What is on Kafka, and has not reached PIN yet.
        self.exports = []
        self.latest = {}  # Its newest event in each matter.
        self.log = []

    def step(self):
        self.now += STEP_SECONDS
        chance = self.random.random()
        if not self.history:
            self._announce("Upserted")
        elif chance < 0.6:
            self._change()
        elif chance < 0.7:
            # An export that is out of date, but has too high a Version, looks exactly like a new one.
            self.exports.append(self._said("Upserted", self.truth, self.truth.version, self.skew))
        elif chance < 0.75:
            self._send_history_again()
        elif chance < 0.82 and "versions" in self.faults:
            self._restore()

    def export(self):
        bogus = self._goes_wrong("versions", 0.15)
        return self._said("Upserted", self.truth, self.truth.version + 900 * bogus, self.skew)

    def take_from_backlog(self):
        """Return the next records that reach PIN. A bad Talent's may have overtaken each other."""
        count = self.random.choice([0, 0, 1, 1, 2, 99])
        if len(self.backlog) > 1 and self._goes_wrong("order", 0.3):
            self._swap(self.random.randrange(len(self.backlog) - 1))
        taken, self.backlog = self.backlog[:count], self.backlog[count:]
        return taken

    def _goes_wrong(self, fault, chance):
        return fault in self.faults and self.random.random() < chance

    def _swap(self, index):
        first, second = self.backlog[index : index + 2]
        # If the Versions are wrong as well, nothing tells which of the two is the newer.
        if first.version < second.version:
            self.backlog[index : index + 2] = second, first

    def _some_fields(self):
        if self.type == "Tenant":
            return None, None
        return self.random.choice(self.phones), self.random.choice(self.companies)

    def _change(self):
        status, chance = self.truth.status, self.random.random()
        if status == "Deleted" or chance < 0.5:
            phone, company = self._some_fields()
            status = self.random.choice([status, status, status, "Active", "Blocked"])
            self.truth = replace(self.truth, status=status, phone=phone, company=company)
            self._announce("Upserted")
        elif chance < 0.62:
            self.truth = replace(self.truth, status="Deleted")
            self._announce("Deleted")
        else:
            self.truth = replace(self.truth, status="Active" if status == "Blocked" else "Blocked")
            self._announce("Unblocked" if status == "Blocked" else "Blocked")

    def _restore(self):
        """Go back to an earlier state, Version and all, and say what is true now."""
        del self.history[self.random.randint(1, len(self.history)) :]
        self.truth, self.exports = self.history[-1].truth, []
        self.log.append(f"restored to v{self.truth.version}")
        self._announce("Upserted")

    def _announce(self, kind):
        reused = self.history and self._goes_wrong("versions", 0.1)
        self.truth = replace(self.truth, version=self.truth.version + (not reused))
        skew = self.skew
        if self._goes_wrong("clock", 0.15):
            # An event that is too low in both Version and time looks exactly like an old one.
            skew = self.random.choice(
                [HOURS, YEARS, YEARS if "versions" in self.faults else -YEARS]
            )
        said = self._said(
            kind, self.truth, self.truth.version + 900 * self._goes_wrong("versions", 0.1), skew
        )
        if self._goes_wrong("flaws", 0.12):
            said = replace(said, sent=self._flawed(said))
        self.history.append(said)
        self.backlog.append(said)
        self.latest |= dict.fromkeys(MATTERS if kind == "Upserted" else ["status"], said)
        self.log.append(f"Talent says {said}")

    def _flawed(self, said):
        event = json.loads(json.dumps(said.sound))
        flaws = [(event["Payload"], "Version")]
        if not self.faults >= {"versions", "order"}:  # An unreadable time is a wrong clock.
            flaws.append((event, "OccurredAt"))
        if said.kind == "Upserted":
            flaws += [(event["Payload"], name) for name in ("Status", "PhoneNumber", "TenantId")]
        place, name = self.random.choice(flaws)
        if name in place:
            place[name] = "?"
            self.log.append(f"a bad {name} follows")
        return event

    def _send_history_again(self):
        """Announce everything again under new EventIds, with the first times or with today's."""
        restamp = self.random.random() < 0.5
        self.log.append(
            f"Talent sends its history again, {'restamped' if restamp else 'as it was'}"
        )
        for old in self.history:
            self.now += 1
            new = {"EventId": b.new_id()}
            if restamp:
                new["OccurredAt"] = _stamp(self.now + self.skew)
            said = replace(old, sound=old.sound | new, sent=old.sent | new, at=self.now)
            self.backlog.append(said)
            self.latest |= dict.fromkeys(MATTERS if said.kind == "Upserted" else ["status"], said)

    def _said(self, kind, truth, version, skew):
        at = _stamp(self.now + skew)
        if kind != "Upserted":
            event = b.envelope(f"{self.type}{kind}Event", {"Id": self.id, "Version": version}, at)
        elif self.type == "Tenant":
            event = b.tenant(version, self.id, at, Status=truth.status, Name=self.id)
        else:
            fields = {"Status": truth.status, "PhoneNumber": truth.phone, "TenantId": truth.company}
            event = b.user(version, self.id, at, **fields)
        return Said(truth, kind, version, event, event, self.now)


def _stamp(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat()
