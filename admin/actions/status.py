"""Is it healthy, how far behind is it, and what needs a person."""

from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import Literal

from admin.actions.health import health
from admin.actions.words import counted, duration
from db import samples
from db.engine import transaction
from db.reports import overview
from db.reports.overview import Backlog, RoleHealth
from db.samples import Minute
from runtime.liveness import ROLES

LATE_SECONDS = 300
DELAYED_SECONDS = 15


@dataclass(frozen=True)
class RoleStatus:
    name: str
    running: int  # Instances.
    seen_at: datetime | None
    behind: int | None  # Records between a consumer and the end of its topics.
    trouble: str | None


@dataclass(frozen=True)
class Finding:
    subject: Literal[
        "pipeline",
        "delay",
        "waiting",
        "dead_letters",
        "conflicts",
        "awaiting_snapshot",
        "refusals",
        "incidents",
    ]
    text: str


@dataclass(frozen=True)
class Status(Backlog):
    """`healthy` means that events flow, and no incident is open. `findings` has what needs a person."""

    incidents: int
    healthy: bool
    findings: list[Finding]
    roles: list[RoleStatus]
    as_of: datetime

    @property
    def headline(self) -> str:
        if any(finding.subject == "pipeline" for finding in self.findings):
            return "The sync is held up"
        if self.incidents:
            return "Events flow, but something may have been lost"
        subjects = {finding.subject for finding in self.findings}
        if "delay" in subjects:
            return "Events are delayed"
        if subjects == {"waiting"}:
            return "Events flow, and some are waiting for a retry"
        return "Events flow, and some need a person" if subjects else "All is well"


def status() -> Status:
    with transaction() as connection:
        backlog, whole = overview.backlog(connection), health(connection)
    seen, open_incidents = whole.roles, whole.incidents
    roles = [_role(name, seen.get(name)) for name in ROLES]
    faults = [
        Finding("pipeline", text) for text in _faults(roles) + _older_than(LATE_SECONDS, backlog)
    ]
    # A task's trouble outlives its cause by a few seconds, so it counts only while it holds work up.
    for task, work in (("sync", backlog.pending + backlog.waiting), ("relay", backlog.outbox)):
        if work and task in seen and seen[task].trouble:
            faults.append(Finding("pipeline", f"The {task} task is waiting: {seen[task].trouble}."))
    for kind, count in sorted(open_incidents.items()):
        faults.append(Finding("incidents", f"{counted(count, f'open {kind} incident')}."))
    return Status(
        **asdict(backlog),
        incidents=sum(open_incidents.values()),
        healthy=not faults,
        findings=faults + _chores(backlog),
        roles=roles,
        as_of=datetime.now(UTC),
    )


def last_hour() -> list[Minute]:
    with transaction() as connection:
        return samples.last_hour(connection)


def _role(name: str, role: RoleHealth | None) -> RoleStatus:
    if role is None:
        return RoleStatus(name, 0, None, None, None)
    seen_at = datetime.fromtimestamp(role.seen_at, UTC) if role.seen_at else None
    return RoleStatus(name, role.running, seen_at, role.behind, role.trouble)


def _faults(roles: list[RoleStatus]) -> list[str]:
    faults = [f"{role.name} is waiting: {role.trouble}." for role in roles if role.trouble]
    if stopped := [role.name for role in roles if not role.running]:
        faults.append(f"Not running: {', '.join(stopped)}.")
    return faults


def _older_than(seconds: float, backlog: Backlog) -> list[str]:
    ages = {
        "pending event": backlog.oldest_pending_seconds,
        "unsent outgoing event": backlog.oldest_unsent_seconds,
    }
    return [
        f"The oldest {what} is {duration(age)} old." for what, age in ages.items() if age > seconds
    ]


def _chores(backlog: Backlog) -> list[Finding]:
    late = _older_than(LATE_SECONDS, backlog)
    chores = [
        Finding("delay", each) for each in _older_than(DELAYED_SECONDS, backlog) if each not in late
    ]
    if error := backlog.internal_error:
        chores.append(Finding("refusals", f"An event is being retried after {error}."))
    if count := backlog.conflicts:
        chores.append(Finding("conflicts", f"{counted(count, 'phone conflict')} to settle."))
    if count := backlog.dead_letters - backlog.conflicts:
        text = counted(count, "other dead letter" if backlog.conflicts else "dead letter")
        chores.append(Finding("dead_letters", f"{text} to replay or discard."))
    if count := backlog.waiting:
        chores.append(Finding("waiting", f"{counted(count, 'event')} waiting for a retry."))
    if count := backlog.awaiting_snapshot:
        text = f"{counted(count, 'aggregate')} awaiting a snapshot, which an import supplies."
        chores.append(Finding("awaiting_snapshot", text))
    return chores
