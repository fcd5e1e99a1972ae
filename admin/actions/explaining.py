"""An aggregate's state, and each event's fate, in words. They hold no personal data."""

from admin.actions.causes import CAUSES
from db.reports.entries import EntryRow, EntryState
from domain.entities import SYNC_SOURCE, Company, Entity, Role, User
from domain.events import NO_VERSION
from domain.status import ARCHIVED, AggregateState

REASONS = {
    "duplicate": "Skipped: its EventId was seen before.",
    "stale": "Skipped: PIN already had this Version or a later one.",
    "superseded": "Skipped: a newer snapshot came.",
    "resent": "Closed: Talent sent it again.",
    "replaced": "Closed: a replay stored a new reading of it.",
    "ignored": "Skipped: its type is in IGNORED_EVENT_TYPES.",
    "tombstone": "Skipped: a tombstone, with nothing to delete.",
    "erased": "Skipped: the user's personal data has been erased.",
    "remembered": "Remembered until a snapshot comes.",
}


def outcome(row: EntryState) -> str:
    at_once = _changes(row) if row.changes and row.state != "applied" else ""
    return _fate(row) + (f" It {at_once} at once." if at_once else "")


def _changes(row: EntryState) -> str:
    if row.changes is None:  # It was applied by a release that did not note them.
        return row.action or ""
    named = {
        "changed": row.changes.fields,
        "revoked": row.changes.revoked,
        "granted": row.changes.granted,
    }
    parts = [f"{verb} {', '.join(names)}" for verb, names in named.items() if names]
    return "; ".join(["created", *parts] if row.action == "created" else parts)


def _fate(row: EntryState) -> str:
    if row.reason:
        return REASONS.get(row.reason, f"Skipped: {row.reason}.")
    if row.state == "applied":
        return f"Applied{', after being set aside' if row.code else ''}: {_changes(row) or 'no change'}."
    return {
        "pending": "Queued for a worker.",
        "replayed": "Replayed, and queued for a worker.",
        "waiting": f"Waiting for retry {row.attempts or 1}.",
        "dead": "A dead letter.",
        "discarded": "Discarded by an operator.",
    }[row.state]


def user_barriers(
    user: User | None, state: AggregateState, company: Company | None, roles: list[Role]
) -> list[str]:
    """What keeps the user from signing in, or from doing anything once in.

    `company` is the user's, or else the one that a snapshot which is set aside would put it in.
    """
    found = _restrictions(user, state, "account") if user else [_absence("account", state)]
    if user is None and state.status == "Blocked":
        found.append("Talent has blocked the account.")
    if user and user.status == ARCHIVED:
        return found
    if user and user.phone_number is None:
        found.append("The account has no phone number to sign in with.")
    if company and company.status in ("Suspended", ARCHIVED):
        found.append(f"The company is {company.status}.")
    if user and user.sync_source == SYNC_SOURCE:
        if user.company_id is None:
            found.append("The account belongs to no company.")
        if not roles:
            found.append("The account has no role. A manager must grant one.")
    return found


def company_barriers(company: Company | None, state: AggregateState) -> list[str]:
    if company is None:
        return [_absence("company", state)]
    return _restrictions(company, state, "company")


def remarks(row: Entity | None, state: AggregateState, history: list[EntryRow]) -> list[str]:
    """What else a person should know: above all, what has not applied and what to do about it."""
    found = []
    for each in history:
        what = "A record" if each.event.version == NO_VERSION else f"Version {each.event.version}"
        if each.state in ("pending", "replayed"):
            found.append("An event is queued for a worker.")
        elif each.code and each.state == "waiting":
            found.append(f"{what} is waiting for a retry. {CAUSES[each.code].title}.")
        elif each.code and each.state == "dead":
            title, advice = CAUSES[each.code]
            found.append(f"{what} is dead letter {each.id}. {title}. {advice}")
        elif each.state == "discarded" and each is history[-1]:
            found.append(f"{what} was discarded, and nothing has come since.")
    if state.erased is not None:
        found.append("The personal data has been erased. Only a newer snapshot brings it back.")
    if row and row.sync_source != SYNC_SOURCE:
        found.append("PIN created this row, and the sync does not manage it.")
    elif row and row.status == "Invited":
        found.append("The user has never signed in. The first sign-in makes the account Active.")
    return list(dict.fromkeys(found))


def _absence(noun: str, state: AggregateState) -> str:
    if state.status == "Deleted":
        return f"PIN has no {noun}, and Talent has deleted it."
    if state.version != NO_VERSION:
        return f"PIN has no {noun}: only a status event has applied. An import supplies a snapshot."
    return f"PIN has no {noun}: no snapshot from Talent has applied."


def _restrictions(row: Entity, state: AggregateState, noun: str) -> list[str]:
    found = []
    if state.held and state.status == "Blocked":
        found.append(
            f"Talent has deleted the {noun}. That is held in a mass change, so it is {row.status}."
        )
    elif state.status != "Active":
        found.append(f"Talent has {state.status.lower()} the {noun}, so it is {row.status}.")
    own = row.status if state.status == "Active" else row.local_status
    if own in ("Blocked", "Suspended", ARCHIVED):
        found.append(f"PIN itself made the {noun} {own}, and Talent cannot lift that.")
    return found
