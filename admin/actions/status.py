"""Reports whether the sync is healthy, how far behind it is, and what needs a person."""

from collections.abc import Collection
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import Literal

from admin.actions.display import counted, duration
from admin.actions.health import health
from db import heartbeats, samples
from db.engine import transaction
from db.reports import overview
from db.reports.overview import Backlog, RoleHealth
from db.samples import Minute
from runtime.liveness import QUEUES, ROLES

LATE_SECONDS = 300
DELAYED_SECONDS = 15


@dataclass(frozen=True)
class RoleStatus:
    name: str
    running: int  # The number of instances.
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
        "possible_blocks",
        "conflicts",
        "awaiting_snapshot",
        "refusals",
        "incidents",
    ]
    text: str


@dataclass(frozen=True)
class Status(Backlog):
    """Describes the sync now. `findings` lists what needs a person.

    It is `healthy` if events flow, no incident is open, and no dead letter may hide a block.
    """

    incidents: int
    healthy: bool
    findings: list[Finding]
    roles: list[RoleStatus]
    as_of: datetime

    @property
    def headline(self) -> str:
        if any(finding.subject == "pipeline" for finding in self.findings):
            return "The sync is held up"
        if self.incidents or self.possible_blocks:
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
        served = heartbeats.workers_by_queue(connection)
    reported, open_incidents = whole.roles, whole.incidents
    roles = [_role_status(name, reported.get(name)) for name in ROLES]
    texts = _role_faults(roles, served) + _older_than(LATE_SECONDS, backlog)
    faults = [Finding("pipeline", text) for text in texts]
    # A task's trouble outlives its cause by a few seconds, so it counts only while it holds work up.
    for task, work in (("sync", backlog.pending + backlog.waiting), ("relay", backlog.outbox)):
        if work and task in reported and (trouble := reported[task].trouble):
            faults.append(Finding("pipeline", f"The {task} task is waiting: {trouble}."))
    for kind, count in sorted(open_incidents.items()):
        faults.append(Finding("incidents", f"{counted(count, f'open {kind} incident')}."))
    if count := backlog.possible_blocks:
        letters = counted(count, "dead letter")
        text = f"{letters} may hide a block, so someone may still have access."
        faults.append(Finding("possible_blocks", text))
    return Status(
        **asdict(backlog),
        incidents=sum(open_incidents.values()),
        healthy=not faults,
        findings=faults + _other_findings(backlog),
        roles=roles,
        as_of=datetime.now(UTC),
    )


def last_hour() -> list[Minute]:
    with transaction() as connection:
        return samples.last_hour(connection)


def _role_status(name: str, role: RoleHealth | None) -> RoleStatus:
    if role is None:
        return RoleStatus(name, 0, None, None, None)
    seen_at = datetime.fromtimestamp(role.seen_at, UTC) if role.seen_at else None
    return RoleStatus(name, role.running, seen_at, role.behind, role.trouble)


def _role_faults(roles: list[RoleStatus], served: Collection[str]) -> list[str]:
    faults = [f"{role.name} is waiting: {role.trouble}." for role in roles if role.trouble]
    stopped = [role.name for role in roles if not role.running]
    if served:
        stopped += [f"a worker for the queue {queue}" for queue in QUEUES if queue not in served]
    if stopped:
        faults.append(f"Not running: {', '.join(stopped)}.")
    return faults


def _older_than(seconds: float, backlog: Backlog) -> list[str]:
    """Describe the oldest pending event and the oldest unsent one, if they are over `seconds` old."""
    ages = {
        "pending event": backlog.oldest_pending_seconds,
        "unsent outgoing event": backlog.oldest_unsent_seconds,
    }
    return [
        f"The oldest {what} is {duration(age)} old." for what, age in ages.items() if age > seconds
    ]


def _other_findings(backlog: Backlog) -> list[Finding]:
    """List what needs attention but does not make the sync unhealthy."""
    late = _older_than(LATE_SECONDS, backlog)
    delayed = _older_than(DELAYED_SECONDS, backlog)
    findings = [Finding("delay", text) for text in delayed if text not in late]
    if error := backlog.internal_error:
        findings.append(Finding("refusals", f"An event is being retried after {error}."))
    if count := backlog.conflicts:
        findings.append(Finding("conflicts", f"{counted(count, 'phone conflict')} to settle."))
    if count := backlog.dead_letters - backlog.conflicts:
        text = counted(count, "other dead letter" if backlog.conflicts else "dead letter")
        findings.append(Finding("dead_letters", f"{text} to replay or discard."))
    if count := backlog.waiting:
        findings.append(Finding("waiting", f"{counted(count, 'event')} waiting for a retry."))
    if count := backlog.awaiting_snapshot:
        text = f"{counted(count, 'aggregate')} awaiting a snapshot, which an import supplies."
        findings.append(Finding("awaiting_snapshot", text))
    return findings
