"""A number may be taken from its holder only if the claim then applies to a usable account."""

from collections.abc import Sequence
from typing import NamedTuple

from domain.decide import decide
from domain.entities import SYNC_SOURCE, Company, User
from domain.entries import Entry, Retries, replay
from domain.events import TalentStatus
from domain.status import ARCHIVED, AggregateState
from domain.users import RelatedRows, UserReplica


class Claim(NamedTuple):
    talent_status: TalentStatus  # The claimant's status in Talent, with the claim applied.
    obstacle: str | None


def judge_claim(
    claim: Entry,
    holder: User | None,
    claimant: User | None,
    state: AggregateState,
    company: Company | None,
    aside: Sequence[Entry],
    has_queued_events: bool,
) -> Claim:
    """Try the claim by the ordinary rules as if the number were free, and say what is in its way."""
    companies = {company.id} if company and company.sync_source == SYNC_SOURCE else set()
    replica = UserReplica(claimant, state, RelatedRows(companies))
    replayed = replay(claim, claim.event).entry
    outcomes = decide(replica, [replayed], [*aside, replayed], Retries(1, 1, 0, 1))
    applies = any(each.entry.id == claim.id and each.entry.state == "applied" for each in outcomes)
    status, wanted = replica.state.status, claim.event.user and claim.event.user.phone_number

    if claim.state == "replayed":
        return Claim(status, "it has been replayed, and a worker has yet to try it")
    if holder is None or holder.status == ARCHIVED or holder.phone_number != wanted:
        return Claim(status, "the holder no longer has the number: replay the dead letter")
    if holder.sync_source == SYNC_SOURCE:
        return Claim(status, "both users come from Talent: have the number corrected there")
    if has_queued_events:
        return Claim(
            status, "a worker has yet to try an event of this user or its company: look again soon"
        )
    if status != "Active":
        return Claim(status, f"Talent has {status.lower()} the user who wants it")
    if not (applies and replica.row and company):
        return Claim(
            status, "the snapshot would not apply even with the number: replay it to see why"
        )
    if replica.row.status not in ("Invited", "Active"):
        return Claim(status, f"PIN itself has made the user who wants it {replica.row.status}")
    if company.status in ("Suspended", ARCHIVED):
        return Claim(status, f"the company of the user who wants it is {company.status}")
    return Claim(status, None)
