"""A Talent tenant as a PIN company."""

from uuid import UUID

from msgspec.structs import asdict, replace
from slugify import slugify

from domain.entities import Company
from domain.events import Code, Event, Obstacle
from domain.outgoing import CompanySuspendedKafkaEvent, Payload, company_upserted
from domain.replica import Replica
from domain.status import StatusVersions

TALENT_BLOCKED = "TalentBlocked"


def slug_choices(name: str, company_id: UUID) -> list[str]:
    """Best first. A namesake adds its own id, so it never has to count the others."""
    base = slugify(name[:500], max_length=80, word_boundary=True) or "company"
    return [base, f"{base}-{company_id.hex[:8]}", f"{base}-{company_id.hex}"]


class CompanyReplica(Replica[Company]):
    BLOCKED = "Suspended"

    def __init__(
        self, row: Company | None, versions: StatusVersions, taken_slugs: set[str]
    ) -> None:
        super().__init__(row, versions)
        self.taken_slugs = taken_slugs  # Shared by the companies of one task.

    def overwritten(self, snapshot: Event) -> Company:
        assert snapshot.tenant
        fields = asdict(snapshot.tenant)
        if self.row is not None:
            return replace(self.row, **fields)
        choices = slug_choices(fields["name"], snapshot.aggregate_id)
        slug = next((slug for slug in choices if slug not in self.taken_slugs), choices[-1])
        return Company(id=snapshot.aggregate_id, status="Active", slug=slug, **fields)

    def _obstacle(self, row: Company, snapshot: Event) -> Obstacle | None:
        if self.row is not None and self.row.type != row.type:
            return Obstacle(Code.TYPE_CHANGED, f"Type is {row.type}, and was {self.row.type}")
        return None

    def _with_status(self, row: Company, versions: StatusVersions) -> Company:
        row = super()._with_status(row, versions)
        reason = row.suspension_reason
        if versions.status == "Blocked" and row.status == self.BLOCKED:
            reason = reason or TALENT_BLOCKED
        elif reason == TALENT_BLOCKED:
            reason = None
        return replace(row, suspension_reason=reason, last_synced_at=versions.occurred_at)

    def _blocked_payload(self, row: Company) -> Payload:
        return CompanySuspendedKafkaEvent(row.id, row.suspension_reason, row.version)

    def _accept(self, row: Company, versions: StatusVersions, cause: Event | None) -> list[Payload]:
        self.taken_slugs.add(row.slug)
        if self.row is None:
            self.freed.append(str(row.id))
        return [company_upserted(row)]
