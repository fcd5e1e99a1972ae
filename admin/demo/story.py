"""Tells the demo's story. Every line with a tick is read back from the database, a topic or the log."""

from datetime import UTC, datetime
from typing import Any
from uuid import UUID, uuid4

from admin.demo.stage import Stage
from devstack.records import envelope
from talent_sync_client.news import Post, signatures

NORTH, SOUTH, MANAGER, EARLY, NEWCOMER, INVESTOR = (str(uuid4()) for _ in range(6))

MASS_CHANGE_LIMIT = 2  # The default is 100. Here a few people must be enough for a mass change.

_USER = "SELECT status, phone_number FROM identity.users WHERE id = :id"
_SYNC_STATE = """
    SELECT status AS sync_state, split_part(last_error, ':', 1) AS last_error
    FROM identity.talent_sync_states WHERE external_id = :id
"""
_TICKET = "SELECT status AS care_ticket FROM identity.care_tickets WHERE user_id = :id"


def _company(key: str, name: str) -> dict[str, Any]:
    return envelope("TenantUpsertedEvent", key, 1, Name=name, Type="Developer", Status="Active")


def _user(key: str, name: str, company: str, phone: str, version: int = 1) -> dict[str, Any]:
    full_name = {"FirstName": "Sample", "LastName": name}
    fields = {"TenantId": company, "FullName": full_name, "PhoneNumber": phone, "Status": "Active"}
    return envelope("UserUpsertedEvent", key, version, **fields)


def play(stage: Stage) -> None:
    manager = _user(MANAGER, "Manager", NORTH, "8 (900) 000-00-01", version=5)
    _a_company_and_its_manager(stage, manager)
    _a_user_before_the_company(stage)
    _a_duplicate_and_a_stale_event(stage, manager)
    _a_block(stage)
    _a_phone_conflict(stage)
    _a_bad_release(stage)
    _the_feed(stage)


def _a_company_and_its_manager(stage: Stage, manager: dict[str, Any]) -> None:
    stage.scene("A company and its manager arrive")
    stage.talent_sends(_company(NORTH, "Северный квартал"), "Северный квартал")
    query = "SELECT slug, status FROM identity.companies WHERE id = :id"
    stage.expect_row(query, "slug=severnyi-kvartal  status=Active", id=NORTH)
    stage.expect_published(stage.topics.pin_companies_topic, NORTH, "CompanyUpsertedKafkaEvent v1")
    stage.talent_sends(manager, "Sample Manager, 8 (900) 000-00-01")
    stage.expect_row(_USER, "status=Invited  phone_number=+79000000001", id=MANAGER)
    query = "SELECT role FROM identity.role_assignments WHERE user_id = :id AND scope_id = :company"
    stage.expect_row(query, "role=developer-manager", id=MANAGER, company=NORTH)
    stage.expect_published(stage.topics.pin_users_topic, MANAGER, "UserUpsertedKafkaEvent v1")
    stage.expect_published(stage.topics.pin_access_topic, MANAGER, "UserAccessChangedKafkaEvent v1")


def _a_user_before_the_company(stage: Stage) -> None:
    stage.scene("A user comes before the company, and is retried")
    stage.talent_sends(
        _user(EARLY, "Earlybird", SOUTH, "+79000000002"), "Sample Earlybird of Южный берег"
    )
    stage.expect(
        "worker log",
        lambda: [
            f"{line['action']}: {str(line['reason']).partition(':')[0]}"
            for line in stage.logged(EARLY)[:2]
        ],
        ["waiting: IDENTITY_SYNC_COMPANY_NOT_FOUND"] * 2,
    )
    stage.talent_sends(_company(SOUTH, "Южный берег"), "Южный берег")
    stage.expect_row(_USER, "status=Invited  phone_number=+79000000002", id=EARLY)
    stage.expect_published(stage.topics.pin_users_topic, EARLY, "UserUpsertedKafkaEvent v1")


def _a_duplicate_and_a_stale_event(stage: Stage, manager: dict[str, Any]) -> None:
    stage.scene("A duplicate and a stale event are skipped")
    stage.talent_sends(manager, "the very same event again")
    old = _user(MANAGER, "Manager", NORTH, "+79000000009", version=4)
    stage.talent_sends(old | {"OccurredAt": "2020-01-01T00:00:00Z"}, "an old number")
    stage.expect(
        "worker log",
        lambda: sorted(
            f"skipped: {line['reason']}"
            for line in stage.logged(MANAGER)
            if line["action"] == "skipped"
        ),
        ["skipped: duplicate", "skipped: stale"],
    )
    stage.expect_row(_USER, "status=Invited  phone_number=+79000000001", id=MANAGER)
    stage.expect_published(stage.topics.pin_users_topic, MANAGER, "UserUpsertedKafkaEvent v1")


def _a_block(stage: Stage) -> None:
    stage.scene("A block revokes a session")
    stage.tell("PIN", "Sample Earlybird signs in")
    stage.sql("UPDATE identity.users SET status = 'Active' WHERE id = :id", id=EARLY)
    stage.sql(
        "INSERT INTO identity.refresh_sessions (user_id, status) VALUES (:id, 'Active')", id=EARLY
    )
    stage.talent_sends(envelope("UserBlockedEvent", EARLY, 2), "Sample Earlybird is dismissed")
    query = """
        SELECT users.status, sessions.status AS session
        FROM identity.users JOIN identity.refresh_sessions sessions ON user_id = users.id WHERE user_id = :id
    """
    stage.expect_row(query, "status=Blocked  session=Revoked", id=EARLY)
    published = ("UserBlockedKafkaEvent v2", "UserUpsertedKafkaEvent v3")
    stage.expect_published(stage.topics.pin_users_topic, EARLY, *published)


def _a_phone_conflict(stage: Stage) -> None:
    stage.scene("An investor's number is never merged: a person decides")
    stage.tell("PIN", "an investor registers with +79000000003")
    stage.sql(
        "INSERT INTO identity.users (id, type, status, first_name, last_name, phone_number) "
        "VALUES (:id, 'Investor', 'Active', 'Sample', 'Investor', '+79000000003')",
        id=INVESTOR,
    )
    stage.talent_sends(
        _user(NEWCOMER, "Newcomer", SOUTH, "+79000000003"), "Sample Newcomer, +79000000003"
    )
    stage.expect_row(
        _SYNC_STATE, "sync_state=Conflict  last_error=IDENTITY_SYNC_PHONE_CONFLICT", id=NEWCOMER
    )
    stage.expect_row(_TICKET, "care_ticket=Open", id=NEWCOMER)
    row = stage.sql("SELECT id FROM sync.set_aside WHERE state = 'dead'")
    letter = str(row).removeprefix("id=")
    stage.operator_runs("conflicts", "take-number", letter, "--reason", "care called the number")
    stage.expect_row(_SYNC_STATE, "sync_state=Synced  last_error=None", id=NEWCOMER)
    stage.expect_row(_TICKET, "care_ticket=Closed", id=NEWCOMER)
    query = """
        SELECT (SELECT phone_number FROM identity.users WHERE id = :newcomer) AS newcomers_phone,
            (SELECT phone_number FROM identity.users WHERE id = :investor) AS investors_phone
    """
    expected = "newcomers_phone=+79000000003  investors_phone=None"
    stage.expect_row(query, expected, newcomer=NEWCOMER, investor=INVESTOR)


def _a_bad_release(stage: Stage) -> None:
    staff = {str(uuid4()): f"+7900000001{number}" for number in range(3)}
    tally = """
        SELECT count(*) FILTER (WHERE status = 'Active') AS active,
            count(*) FILTER (WHERE status = 'Blocked') AS blocked,
            count(*) FILTER (WHERE status = 'Archived') AS archived,
            count(*) FILTER (WHERE id IN (
                SELECT user_id FROM identity.role_assignments WHERE revoked_at IS NULL
            )) AS with_roles
        FROM identity.users WHERE id::text = ANY(:ids)
    """

    def expect(counts: str) -> None:
        stage.expect_row(tally, counts, ids=list(staff))

    stage.scene(
        f"A bad release deletes everyone. Past a limit, here {MASS_CHANGE_LIMIT}, a deletion only blocks"
    )
    for key, phone in staff.items():
        stage.talent_sends(_user(key, "Colleague", SOUTH, phone), f"Sample Colleague, {phone}")
    expect("active=0  blocked=0  archived=0  with_roles=3")
    stage.tell("PIN", "all three sign in")
    stage.sql(
        "UPDATE identity.users SET status = 'Active' WHERE id::text = ANY(:ids)", ids=list(staff)
    )
    began = datetime.now(UTC).isoformat(timespec="seconds")
    for key in staff:
        stage.talent_sends(envelope("UserDeletedEvent", key, 2), "by mistake")
    expect("active=0  blocked=2  archived=1  with_roles=2")  # The dismissal above counted too.
    stage.expect_row("SELECT kind AS incident FROM ops.incidents", "incident=MASS_CHANGE")
    for key, phone in staff.items():
        stage.talent_sends(_user(key, "Colleague", SOUTH, phone, version=3), "the correction")
    expect("active=3  blocked=0  archived=0  with_roles=2")
    stage.operator_runs("roles", "restore", "--since", began, "--reason", "bad release")
    expect("active=3  blocked=0  archived=0  with_roles=3")
    stage.operator_runs("incidents", "close", "--kind", "MASS_CHANGE", "--reason", "mended")


def _the_feed(stage: Stage) -> None:
    posts = {
        "The roof is on": Post(UUID(MANAGER), UUID(NORTH)),
        "Sales open in May": Post(UUID(NEWCOMER), UUID(SOUTH)),
    }

    def feed() -> list[str]:
        with stage.engine.connect() as connection:
            signed = signatures(connection, list(posts.values()))
        return [
            f"“{title}” by {each.author.display_name}{' (blocked)' * each.author.blocked}, "
            f"{each.company and each.company.name}"
            for title, each in zip(posts, signed, strict=True)
            if each.public
        ]

    other = "“Sales open in May” by Sample Newcomer, Южный берег"
    stage.scene("The news feed follows, from PIN's topics alone")
    stage.expect("feed", feed, ["“The roof is on” by Sample Manager, Северный квартал", other])
    stage.talent_sends(envelope("UserBlockedEvent", MANAGER, 6), "the post stays, and is marked")
    stage.expect(
        "feed", feed, ["“The roof is on” by Sample Manager (blocked), Северный квартал", other]
    )
    stage.talent_sends(
        envelope("TenantBlockedEvent", NORTH, 2), "the company's posts leave the feed"
    )
    stage.expect("feed", feed, [other])
