"""`verify` finds each kind of drift, and `--repair` mends it."""

import json

import pytest

from admin import prometheus
from tests.support import builders as b
from tests.support import stored

TENANT = b.tenant()["Payload"]


def user(version=1, **fields):
    return b.user(version, **fields)["Payload"]


@pytest.fixture
def drift(cli, export):
    """Return a function that verifies the company and its items, and gives each (kind, id, fields)."""

    def run(*items, tenant=TENANT, options=()):
        ran = cli("verify", export(tenant, *items), "--json", *options)
        found = json.loads(ran.out)["items"]
        assert ran.code == bool(found)
        return [(each["drift"], each["external_id"], each["fields"]) for each in found]

    return run


@pytest.fixture
def mended(drift, sync):
    """Return a function like `drift` that also repairs, and checks that no drift is left."""

    def run(*items, **keywords):
        found = drift(*items, **keywords, options=["--repair"])
        sync.work()
        assert drift(*items, **keywords) == []
        return found

    return run


@pytest.fixture(autouse=True)
def loaded(sync):
    sync.one_by_one(b.tenant(), b.user())


def test_what_pin_imposed_or_owns_is_no_drift(drift, pin, sync):
    pin.add_investor(b.THIRD_PHONE)
    pin.add_company(b.OTHER_COMPANY)
    pin.update_company(status="Suspended", suspension_reason="Debt", slug="renamed")
    for status in ("Invited", "Active", "Blocked", "Archived"):
        pin.update_user(status=status)
        assert drift(user(PhoneNumber="8 916 123-45-67")) == []
    sync.one_by_one(b.user_blocked(2))
    assert drift(user(2, Status="Blocked")) == []


@pytest.mark.parametrize(
    "newer",
    [b.user(2, Email=None), b.user_blocked(2), b.user_deleted(2)],
    ids=lambda e: e["EventType"],
)
def test_pin_being_newer_is_no_drift(drift, sync, newer):
    sync.one_by_one(newer)
    assert drift(user(1)) == []


def test_the_missing_are_created(mended, pin):
    other = user(id=b.OTHER_USER, TenantId=b.OTHER_COMPANY, PhoneNumber=None)
    found = mended(user(), other, TENANT | {"Id": b.OTHER_COMPANY})
    assert found == [("missing", b.OTHER_COMPANY, []), ("missing", b.OTHER_USER, [])]
    assert pin.roles(b.OTHER_USER) == [("developer-manager", b.OTHER_COMPANY)]


def test_whoever_is_behind_is_brought_up_and_published(mended, pin):
    assert mended(user(2, Status="Blocked")) == [("behind", b.USER, [])]
    assert pin.outbox()[-1]["payload"]["Status"] == "Blocked"


def test_a_snapshot_that_a_later_block_hid_is_found(mended, sync, pin):
    sync.one_by_one(b.user_blocked(3))
    assert mended(user(2, Email=None)) == [("behind", b.USER, ["email"])]
    assert (pin.user()["status"], pin.user()["replica_version"]) == ("Blocked", 3)


def test_fields_edited_by_hand_are_put_back_and_published_each_time(mended, pin):
    for _ in range(2):
        pin.update_user(last_name="Правка", phone_number=b.OTHER_PHONE)
        pin.update_company(inn=None)
        published = len(pin.outbox())
        assert mended(user()) == [
            ("differs", b.COMPANY, ["inn"]),
            ("differs", b.USER, ["last_name", "phone_number"]),
        ]
        assert [row["payload"]["PhoneNumber"] for row in pin.outbox()[published:]] == [b.PHONE]


def test_a_status_flipped_under_talents_block_is_put_back(mended, sync, pin):
    sync.one_by_one(b.user_blocked(2))
    pin.db.run("DROP TRIGGER talent_restricts_user ON identity.users")  # As under release 0.1.0.
    pin.sign_in()
    assert mended(user(2, Status="Blocked")) == [("differs", b.USER, ["status"])]
    assert (pin.user()["status"], pin.sessions()) == ("Blocked", ["Revoked"])


@pytest.mark.parametrize("was", ["Blocked", "Deleted"])
def test_talents_status_at_the_same_version_overrules(mended, sync, pin, was):
    sync.one_by_one(b.user(2, Status=was))
    assert mended(user(2)) == [("differs", b.USER, ["status"])]
    assert pin.user()["status"] == "Invited"


def test_pins_own_block_does_not_hide_a_block_that_the_sync_missed(mended, pin):
    pin.update_user(status="Blocked")
    assert mended(user(Status="Blocked")) == [("differs", b.USER, ["status"])]
    assert pin.user()["local_status"] == "Blocked"


def test_a_row_deleted_by_hand_comes_back_with_the_status_of_its_events(mended, sync, pin):
    sync.one_by_one(b.user_blocked(2))
    pin.db.run("DELETE FROM identity.role_assignments; DELETE FROM identity.users")
    assert mended(user(1)) == [("missing", b.USER, [])]
    assert pin.user()["status"] == "Blocked"


@pytest.mark.parametrize("by", ["a repair", "Kafka"])
def test_a_row_deleted_by_hand_comes_back_above_the_versions_that_readers_hold(
    mended, sync, pin, by
):
    sync.one_by_one(b.user(2), b.user(3))
    pin.db.run("DELETE FROM identity.role_assignments; DELETE FROM identity.users")
    before = pin.outbox()

    if by == "Kafka":
        sync.one_by_one(b.user(4, Status="Blocked"))
    else:
        assert mended(user(4, Status="Blocked")) == [("missing", b.USER, [])]

    since = [row["payload"]["Version"] for row in pin.outbox()[len(before) :]]
    assert min(since) > max(row["payload"]["Version"] for row in before)


def test_a_snapshot_that_was_imported_and_discarded_is_applied(mended, cli, export, sync, pin):
    pin.add_investor(b.OTHER_PHONE)
    snapshot = user(2, PhoneNumber=b.OTHER_PHONE)
    cli("import", export(snapshot))
    sync.work()
    assert cli("dlq", "discard", "--all", "--reason", "later").code == 0
    pin.update_user(b.INVESTOR, phone_number=b.THIRD_PHONE)
    assert mended(snapshot) == [("behind", b.USER, [])]


def test_a_repair_that_the_rules_refuse_leaves_one_dead_letter_however_often(drift, sync, pin):
    pin.add_investor(b.OTHER_PHONE)
    for _ in range(3):
        assert drift(user(2, PhoneNumber=b.OTHER_PHONE), options=["--repair"])
        sync.work()
        assert (pin.letter_codes(), len(pin.tickets())) == (["PHONE_CONFLICT"], 1)


def test_a_row_that_pin_created_is_never_taken_over(drift, sync, pin):
    pin.add_investor(b.OTHER_PHONE)
    claim = user(id=b.INVESTOR, PhoneNumber=None)
    assert drift(user(), claim, options=["--repair"]) == [("missing", b.INVESTOR, [])]
    sync.work()
    assert (pin.user(b.INVESTOR)["type"], pin.letter_codes()) == ("Investor", ["ID_CONFLICT"])


def test_several_items_for_one_aggregate_give_one_finding(mended, pin):
    items = [b.user_blocked(4), user(3, Email=None), user(1), user(2), b.user_unblocked(2)]
    assert mended(*items) == [("behind", b.USER, [])]
    assert (pin.user()["status"], pin.user()["email"]) == ("Blocked", None)


def test_a_lone_deletion_settles_but_a_lone_block_still_lacks_its_snapshot(mended, drift, sync):
    assert mended(user(), b.user_deleted(2, id=b.OTHER_USER)) == [("missing", b.OTHER_USER, [])]
    block = b.user_blocked(2, id=b.INVESTOR)
    sync.one_by_one(block)
    assert drift(user(), block) == [("missing", b.INVESTOR, [])]


def test_absence_is_listed_and_archives_nobody(cli, export, sync, pin):
    sync.one_by_one(b.user(id=b.OTHER_USER, Status="Deleted"))
    ran = cli("verify", export("[]"), "--repair")
    sync.work()
    assert (ran.code, "absent 2." in ran.out) == (1, True)
    assert (pin.company()["status"], pin.user()["status"]) == ("Active", "Invited")


def test_a_cut_short_export_judges_and_repairs_nothing(cli, export, pin):
    ran = cli("verify", export("[" + json.dumps(user(2))), "--repair")
    assert (ran.code, ran.out, pin.history()) == (1, "", ["applied"])
    assert "cut short" in ran.err


@pytest.mark.parametrize("bad", [{"Email": 5}, {"Version": None}])
def test_a_bad_item_is_a_finding_but_neither_absent_nor_different(cli, export, bad):
    ran = cli("verify", export(TENANT, user() | bad))
    assert (ran.code, "No drift." in ran.out) == (1, True)
    assert ran.err.startswith("line 2: ")


def test_only_a_repair_writes_and_neither_prints_personal_data(cli, export, pin, worker):
    path = export(TENANT, user(Email="changed@example.com", FullName={"FirstName": "Changed"}))
    ran = cli("verify", path)
    assert ran.out.splitlines()[0] == (
        f"differs  User   {b.USER}  Talent v1, PIN v1  first_name, last_name, middle_name, email"
    )
    assert (pin.history(), stored.audit(pin.db)) == (["applied"], [])

    ran = cli("verify", path, "--repair", "--wait", "--reason", "nightly")
    assert "updated 1" in " ".join(ran.out.split())
    assert "changed" not in (ran.out + ran.err).lower()
    assert [(each["action"], each["reason"]) for each in stored.audit(pin.db)] == [
        ("repair", "nightly")
    ]


def test_the_only_option_looks_at_those_named_and_calls_nobody_else_absent(cli, export, sync, pin):
    others = [b.new_id() for _ in range(3)]
    sync.together(*[b.user(id=key, PhoneNumber=None) for key in others])
    path = export(user(2, Status="Blocked"), user(2, id=others[0]), user(id=others[1], Email=5))

    ran = cli("verify", path, "--only", b.USER, "--only", others[2], "--repair", "--json")
    sync.work()

    found = {each["external_id"]: each["drift"] for each in json.loads(ran.out)["items"]}
    assert found == {b.USER: "behind", others[2]: "absent"}
    assert (pin.user()["status"], pin.user(others[0])["replica_version"]) == ("Blocked", 1)
    assert cli("verify", path, "--only", b.USER).code == 0
    assert b"talent_sync_verify_timestamp_seconds 0.0" in prometheus.render()


def test_a_complete_run_leaves_its_time_and_its_drift_in_the_metrics(cli, export):
    cli("verify", export(TENANT, user(2)))
    assert b'talent_sync_verify_drift{kind="behind"} 1.0' in prometheus.render()
    cli("verify", export("[" + json.dumps(TENANT)))
    assert b'talent_sync_verify_drift{kind="behind"} 1.0' in prometheus.render()
    cli("verify", export(TENANT, user(1)))
    assert b'talent_sync_verify_drift{kind="behind"} 0.0' in prometheus.render()
    assert b"talent_sync_verify_timestamp_seconds 0.0" not in prometheus.render()


def test_only_talents_api_can_show_that_pin_was_ahead_before_the_run(
    cli, export, sync, pin, talent
):
    sync.together(b.user(638712864000000000))
    talent.serve(tenants=[{"Items": [TENANT]}], users=[{"Items": [user(3)]}])

    ran = cli("verify", "--from-api", talent.url, "--repair")

    assert ran.code == 1
    assert ran.out.split()[:3] == ["ahead", "User", b.USER]
    assert "Stored 0" in ran.out
    assert cli("verify", export(TENANT, user(3))).code == 0
    # A change during the run may be newer than Talent's answer.
    pin.db.run("UPDATE identity.talent_sync_states SET updated_at = now() + interval '1 minute'")
    assert cli("verify", "--from-api", talent.url).code == 0
