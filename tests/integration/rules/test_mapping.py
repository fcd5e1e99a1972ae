"""What lands in the shared tables, and what is left alone there."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from uuid import UUID

from sqlalchemy import text

from tests.support import builders as b
from tests.support import stored
from tests.support.waiting import wait_for

OCCURRED = datetime(2026, 12, 1, 6, 30, 0, 123456, UTC)


def test_every_field_of_a_tenant_is_mapped(sync, pin):
    key, logo = b.new_id(), b.new_id()
    sync.together(event := b.tenant(7, id=key, Name="Стройка", Type="Agency", LogoFileId=logo))
    assert pin.company(key) == {
        "id": UUID(key),
        "external_talent_tenant_id": UUID(key),
        "type": "Agency",
        "name": "Стройка",
        "slug": "stroika",
        "status": "Active",
        "local_status": None,
        "talent_status": None,
        "blocked_at_adoption": None,
        "suspension_reason": None,
        "logo_file_id": UUID(logo),
        "legal_name": "ООО «СК»",
        "inn": "0274000001",
        "kpp": "027401001",
        "ogrn": "1020200000001",
        "legal_address": "Уфа, ул. Образцовая, 1",
        "description": None,
        "workspace_settings": None,
        "sync_source": "TalentIdentity",
        "replica_version": 7,
        "last_synced_at": OCCURRED,
        "version": 1,
    }
    expected_state = {
        "aggregate_type": "Tenant",
        "local_id": UUID(key),
        "last_applied_version": 7,
        "last_event_id": UUID(event["EventId"]),
        "last_event_at": OCCURRED,
        "status": "Synced",
        "last_error": None,
    }
    assert expected_state.items() <= pin.state(key).items()


def test_every_field_of_a_user_is_mapped(sync, pin):
    sync.together(b.user(3, PhoneNumber="8 (916) 123-45-67"))
    assert pin.user() == {
        "id": UUID(b.USER),
        "external_talent_user_id": UUID(b.USER),
        "company_id": UUID(b.COMPANY),
        "type": "DeveloperManager",
        "status": "Invited",
        "local_status": None,
        "talent_status": None,
        "blocked_at_adoption": None,
        "first_name": "Образец",
        "last_name": "Образцова",
        "middle_name": "Образцовна",
        "phone_number": "+79161234567",
        "email": "sample.manager@example.com",
        "email_confirmed_at": OCCURRED,
        "contacts_managed_by": "TalentSync",
        "registered_via": "TalentSync",
        "sync_source": "TalentIdentity",
        "password_hash": None,
        "pin_code_hash": None,
        "is_two_factor_enabled": False,
        "replica_version": 3,
        "version": 1,
    }


def test_no_email_leaves_both_columns_null(sync, pin):
    sync.one_by_one(b.user(), b.user(2, Email=" "))
    assert (pin.user()["email"], pin.user()["email_confirmed_at"]) == (None, None)


def test_last_synced_at_is_of_the_newest_event_when_an_older_snapshot_applies_late(sync, pin):
    sync.together(b.tenant_blocked(5, at="2026-12-05T00:00:00Z"))
    sync.together(b.tenant(2, Name="Late", at="2026-12-02T00:00:00Z"), source="import")
    assert (pin.company()["name"], pin.company()["last_synced_at"].day) == ("Late", 5)
    assert pin.state(b.COMPANY)["last_applied_version"] == 5


def test_text_stays_text_and_the_largest_version_fits(sync, pin):
    name = 'Rob\'); DROP TABLE x; -- %s :id \\u0000 "{a,b}" 🏗'
    sync.together(b.tenant(2**63 - 1, Name=name, at="0001-01-01T00:00:00"))
    sync.together(b.tenant_blocked(5))
    assert (pin.company()["name"], pin.company()["replica_version"]) == (name, 2**63 - 1)
    assert pin.outbox(b.COMPANY)[-1]["payload"]["Name"] == name


def test_namesakes_that_arrive_at_once_get_slugs_of_their_own(sync, pin, database):
    pin.add_company(b.new_id(), slug="twin")
    sync.store(*[b.tenant(id=b.new_id(), Name=name) for name in ("Twin", "Pair") * 20])
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: sync.work(), range(4)))
    slugs = "SELECT count(DISTINCT slug) FROM identity.companies WHERE name IN ('Twin', 'Pair')"
    assert database.value(slugs) == 40


def test_r5_what_pin_owns_is_never_written(sync, pin):
    sync.together(b.user())
    secrets = {"password_hash": "p", "pin_code_hash": "c", "is_two_factor_enabled": True}
    pin.update_user(**secrets)
    pin.update_company(slug="chosen", description="Ours", workspace_settings='{"a": 1}')
    sync.together(b.user(2, Email=None), b.tenant(2, Name="Renamed"))
    assert secrets.items() <= pin.user().items()
    own = {
        "name": "Renamed",
        "slug": "chosen",
        "description": "Ours",
        "workspace_settings": {"a": 1},
    }
    assert own.items() <= pin.company().items()


def test_r5_a_sign_in_that_commits_while_the_sync_works_is_not_undone(sync, pin, database):
    sync.together(b.user())
    sync.store(b.user(2, Email=None))
    with database.engine.begin() as signing_in:
        signing_in.execute(text("UPDATE identity.users SET status = 'Active', version = 9"))
        sync.work()
    sync.retry()
    assert pin.user()["status"] == "Active"
    assert pin.user()["email"] is None
    assert pin.user()["version"] == 10


def test_r5_a_row_that_pin_created_is_never_taken_over(sync, pin):
    pin.add_investor(b.OTHER_PHONE, id=b.USER)
    pin.add_company(own := b.new_id())
    before = pin.user(), pin.company(own)
    sync.together(b.user(Status="Blocked"), b.user_deleted(2), b.tenant(id=own))
    assert (pin.user(), pin.company(own)) == before
    assert pin.letter_codes() == ["ID_CONFLICT"] * 3


def test_r5_a_row_that_pin_creates_while_the_sync_works_is_never_taken_over(sync, pin, database):
    register = "INSERT INTO identity.users (id, type, status) VALUES (:id, 'Investor', 'Active')"
    sync.store(b.user())
    with ThreadPoolExecutor(1) as pool:
        with database.engine.begin() as registering:
            registering.execute(text(register), {"id": b.USER})
            working = pool.submit(sync.work)
            wait_for(lambda: database.value("SELECT count(*) FROM pg_locks WHERE NOT granted"))
        working.result()
    assert pin.user()["sync_source"] is None
    assert pin.roles() == []
    assert pin.letter_codes() == ["ID_CONFLICT"]


def test_r7_deletion_archives_and_removes_no_row(sync, pin):
    sync.one_by_one(b.user(), b.user_deleted(2), b.tenant_deleted(2))
    assert (pin.user()["status"], pin.company()["status"]) == ("Archived", "Archived")


def test_r8_entity_roles_sessions_state_and_outbox_change_together_or_not_at_all(
    sync, pin, database
):
    sync.together(b.user())
    pin.sign_in()
    before = pin.user(), pin.roles(), pin.sessions(), pin.state(), pin.outbox()
    database.run("ALTER TABLE identity.talent_sync_states ADD CHECK (last_applied_version < 2)")
    sync.together(b.user(2, Email="other@example.com"))
    assert (pin.user(), pin.roles(), pin.sessions(), pin.state(), pin.outbox()) == before

    # A deletion takes access away without its sync state, so refuse the write before that.
    database.run("ALTER TABLE identity.outbox ADD CHECK (payload->>'Status' <> 'Archived')")
    sync.together(b.user_deleted(3))
    assert (pin.user(), pin.roles(), pin.sessions(), pin.state(), pin.outbox()) == before


def test_a_companys_status_does_not_cascade_to_its_users(sync, pin):
    sync.one_by_one(b.user(), b.tenant_blocked(2), b.tenant_deleted(3))
    assert (pin.user()["status"], pin.roles()) == ("Invited", [("developer-manager", b.COMPANY)])


def test_a_row_that_pins_own_constraint_refuses_is_not_quoted_in_postgres_log(
    sync, database, postgres
):
    database.run("ALTER TABLE identity.users ADD CONSTRAINT no_samples CHECK (email !~ 'sample')")
    phone = b.new_phone()

    sync.one_by_one(b.tenant(), b.user(PhoneNumber=phone))

    [entry] = stored.open_entries(database)
    assert entry["error"].endswith("CheckViolation on no_samples")
    assert phone not in postgres.log.read_text()
