"""The count of changes of access, and what a mass change holds."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from admin import prometheus
from tests.support import builders as b
from tests.support import stored
from tests.support.inline import record

DEFAULT = ("developer-manager", b.COMPANY)


@pytest.fixture(autouse=True)
def companies(sync, setting):
    setting("MASS_CHANGE_LIMIT", 2)
    sync.together(b.tenant(), b.tenant(id=b.OTHER_COMPANY))


@pytest.fixture
def signed_in(sync, pin):
    def add(count):
        keys = [b.new_id() for _ in range(count)]
        sync.together(*[b.manager(key) for key in keys])
        for key in keys:
            pin.sign_in(key)
        return keys

    return add


@pytest.fixture
def mass_change(sync, pin, signed_in):
    """Let the usual user sign in, and then start a mass change among other users."""
    sync.together(b.user())
    pin.sign_in()
    sync.together(*[b.user_blocked(2, key) for key in signed_in(3)])
    assert pin.incident_kinds() == ["MASS_CHANGE"]


def standing(pin):
    return pin.user()["status"], pin.user()["phone_number"], pin.roles(), pin.letter_codes()


HELD_DELETION = ("Blocked", b.PHONE, [DEFAULT], ["HELD"])
UNTOUCHED = ("Active", b.PHONE, [DEFAULT], [])


def test_the_loss_that_passes_the_limit_opens_the_incident_and_is_the_first_to_be_held(
    pin, signed_in, deliver
):
    keys = signed_in(4)
    deliver(*[b.user_deleted(2, key) for key in keys])
    assert [pin.user(key)["status"] for key in keys] == ["Archived"] * 2 + ["Blocked"] * 2
    assert (pin.incident_kinds(), pin.letter_codes()) == (["MASS_CHANGE"], ["HELD"] * 2)


def test_the_count_is_exact_across_workers(sync, pin, signed_in, setting):
    setting("MASS_CHANGE_LIMIT", 25)
    keys = signed_in(80)
    sync.store(*[b.user_deleted(2, key) for key in keys])
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda start: sync.task("User", *keys[start : start + 4]), range(0, 80, 4)))
    sync.retry()
    assert pin.db.value("SELECT count(*) FROM identity.users WHERE status = 'Archived'") == 25
    assert pin.letter_codes() == ["HELD"] * 55


@pytest.mark.parametrize("source", ["kafka", "import", "repair"])
def test_blocks_moves_cleared_phones_and_a_company_in_use_all_count(
    sync, pin, signed_in, setting, source
):
    setting("MASS_CHANGE_LIMIT", 3)
    blocked, moved, cleared = signed_in(3)
    sync.together(
        b.user_blocked(2, blocked),
        b.user(2, moved, TenantId=b.OTHER_COMPANY),
        b.user(2, cleared, PhoneNumber=None),
        source=source,
    )
    assert pin.incidents() == []
    sync.together(b.tenant_blocked(2), source=source)
    assert (pin.incident_kinds(), pin.company()["status"]) == (["MASS_CHANGE"], "Suspended")
    metrics = prometheus.render().decode()
    for kind, count in (("block", 2), ("move", 1), ("cleared_phone", 1), ("deletion", 0)):
        assert f'talent_sync_losses_total{{kind="{kind}"}} {count}.0' in metrics


def test_each_user_counts_once_and_only_for_ten_minutes(sync, pin, signed_in, database):
    first, second, third, fourth = signed_in(4)
    sync.one_by_one(b.user_blocked(2, first), b.user_blocked(2, second), b.user_deleted(3, first))
    stored.age(database, "losses", by="601 seconds")
    sync.one_by_one(b.user_deleted(2, third), b.user_deleted(2, fourth), b.user_deleted(2, fourth))
    assert pin.incidents() == []


def test_new_users_who_never_signed_in_and_their_companies_are_no_loss(sync, pin, database):
    keys = [b.new_id() for _ in range(5)]
    sync.together(*[b.manager(key) for key in keys])
    sync.together(*[b.user_deleted(2, key) for key in keys], b.tenant_deleted(2))
    assert (pin.incidents(), stored.counted_losses(database)) == ([], [])


def test_a_limit_of_zero_holds_nothing(sync, pin, signed_in, setting):
    setting("MASS_CHANGE_LIMIT", 0)
    sync.together(*[b.user_deleted(2, key) for key in signed_in(5)])
    assert (pin.incidents(), pin.letters()) == ([], [])


def test_those_who_never_signed_in_count_after_a_day_in_pin(sync, pin, database):
    keys = [b.new_id() for _ in range(4)]
    sync.together(*[b.manager(key) for key in keys])
    stored.age(database, "replicas", by="25 hours")
    sync.together(*[b.user_deleted(2, key) for key in keys])
    assert [(pin.user(key)["status"], pin.roles(key)) for key in keys] == [
        *[("Archived", [])] * 2,
        *[("Blocked", [DEFAULT])] * 2,
    ]
    assert (pin.incident_kinds(), pin.letter_codes()) == (["MASS_CHANGE"], ["HELD"] * 2)


def test_a_block_of_a_user_who_was_restored_in_the_mass_change_is_not_held(
    sync, pin, signed_in, database
):
    restored, *others = signed_in(3)
    sync.together(b.user_deleted(2, restored))
    stored.age(database, "losses", by="1 hour")
    sync.one_by_one(b.user(3, restored), *[b.user_blocked(2, key) for key in others])
    sync.together(b.user_blocked(4, restored))
    assert (pin.user(restored)["status"], pin.letters()) == ("Blocked", [])
    assert pin.incident_kinds() == ["MASS_CHANGE"]


class TestAReleaseThatGrantsAccess:
    """A bad release changes five users. With a limit of two, at most two get the new access."""

    @pytest.fixture
    def phones(self, pin, signed_in):
        return {key: pin.user(key)["phone_number"] for key in signed_in(5)}

    @pytest.fixture
    def release(self, pin, deliver):
        def run(events):
            deliver(*events)
            assert pin.incident_kinds() == ["MASS_CHANGE"]

        return run

    @pytest.fixture
    def access(self, pin, phones):
        return lambda: [
            (pin.user(key)["status"], pin.user(key)["phone_number"], pin.roles(key))
            for key in phones
        ]

    @pytest.fixture
    def approve(self, sync, pin, cli):
        def run():
            assert cli("dlq", "replay", "--code", "HELD").code == 0
            sync.work()
            assert [each["error"] for each in stored.open_entries(pin.db)] == []

        return run

    @pytest.mark.parametrize("was", ["Blocked", "Deleted"])
    def test_unblocks_and_restorations_past_the_limit_are_held(
        self, sync, pin, database, phones, release, approve, was
    ):
        for key, phone in phones.items():
            sync.together(b.user(2, key, PhoneNumber=phone, Status=was))
            stored.age(database, "losses", by="1 hour")

        release(
            b.user_unblocked(3, key) if was == "Blocked" else b.user(3, key, PhoneNumber=phone)
            for key, phone in phones.items()
        )

        stays = "Blocked" if was == "Blocked" else "Archived"
        assert [pin.user(key)["status"] for key in phones] == ["Active"] * 2 + [stays] * 3
        assert pin.letter_codes() == ["HELD"] * 3
        approve()
        assert [pin.user(key)["status"] for key in phones] == ["Active"] * 5

    def test_a_companys_unblock_past_the_limit_is_held(
        self, sync, pin, database, phones, release, approve
    ):
        sync.together(b.tenant_blocked(2))
        stored.age(database, "losses", by="1 hour")
        sync.together(*[b.user_blocked(2, key) for key in list(phones)[:2]])
        release([b.tenant_unblocked(3)])
        assert (pin.company()["status"], pin.letter_codes()) == ("Suspended", ["HELD"])
        approve()
        assert pin.company()["status"] == "Active"

    def test_new_numbers_past_the_limit_are_held(self, sync, pin, phones, release, access):
        old, new = list(phones.values()), [b.new_phone() for _ in phones]

        release(b.user(2, key, PhoneNumber=phone) for key, phone in zip(phones, new, strict=True))

        assert access() == [
            *[("Active", phone, [DEFAULT]) for phone in new[:2]],
            *[("Blocked", phone, [DEFAULT]) for phone in old[2:]],
        ]
        assert [pin.sessions(key) for key in phones] == [["Revoked"]] * 5
        assert " phone changed" in pin.incidents()[0]["detail"]
        sync.together(*[b.user(3, key, PhoneNumber=phone) for key, phone in phones.items()])
        assert (access(), pin.letters()) == ([("Active", phone, [DEFAULT]) for phone in old], [])

    @pytest.mark.parametrize("ending", ["corrected", "approved"])
    def test_numbers_that_shift_among_colleagues_are_held(
        self, sync, phones, release, access, approve, ending
    ):
        old = list(phones.values())
        new = [*old[1:], old[0]]

        release(b.user(2, key, PhoneNumber=phone) for key, phone in zip(phones, new, strict=True))

        assert access()[2:] == [("Blocked", phone, [DEFAULT]) for phone in old[2:]]
        if ending == "approved":
            approve()
        else:
            sync.together(*[b.user(3, key, PhoneNumber=phone) for key, phone in phones.items()])
        numbers = new if ending == "approved" else old
        assert access() == [("Active", phone, [DEFAULT]) for phone in numbers]

    def test_moves_past_the_limit_are_held(self, phones, release, access, approve):
        old, there = list(phones.values()), [("developer-manager", b.OTHER_COMPANY)]

        release(
            b.user(2, key, PhoneNumber=phone, TenantId=b.OTHER_COMPANY)
            for key, phone in phones.items()
        )

        assert access() == [
            *[("Active", phone, there) for phone in old[:2]],
            *[("Blocked", phone, [DEFAULT]) for phone in old[2:]],
        ]
        approve()
        assert access() == [("Active", phone, there) for phone in old]


@pytest.mark.usefixtures("mass_change")
class TestWhileItIsOpen:
    @pytest.mark.parametrize(
        "deletion",
        [
            b.user_deleted(2),
            b.user(2, Status="Deleted", PhoneNumber=None),
            b.user(2, Status="Deleted", Email=5),
        ],
    )
    def test_a_held_deletion_blocks_at_once_and_keeps_roles_and_number(self, sync, pin, deletion):
        sync.one_by_one(deletion, record(None, key=b.USER))
        assert (standing(pin), pin.sessions()) == (HELD_DELETION, ["Revoked"])
        assert pin.outbox()[-2]["event_type"] == "UserBlockedKafkaEvent"

    def test_only_a_newer_snapshot_that_applies_ends_that_block(self, sync, pin):
        sync.one_by_one(b.user_deleted(2), b.user_unblocked(3), b.user(4, Email=5))
        assert standing(pin) == (*HELD_DELETION[:3], ["HELD", "INVALID_EVENT"])
        sync.together(b.user(5))
        assert standing(pin) == UNTOUCHED

    @pytest.mark.parametrize(
        ("fields", "status"),
        [
            ({"TenantId": b.OTHER_COMPANY}, "Blocked"),
            ({"TenantId": b.new_id()}, "Blocked"),
            ({"PhoneNumber": b.OTHER_PHONE}, "Blocked"),
            ({"PhoneNumber": None, "TenantId": b.OTHER_COMPANY}, "Blocked"),
            ({"PhoneNumber": None}, "Active"),
        ],
        ids=["a move", "a move to nowhere", "a new number", "a move with no number", "no number"],
    )
    @pytest.mark.parametrize("ending", ["rejected", "corrected"])
    def test_a_held_snapshot_takes_nothing_and_the_user_ends_as_before(
        self, sync, pin, cli, fields, status, ending
    ):
        sync.together(b.user(2, **fields))
        assert standing(pin) == (status, b.PHONE, [DEFAULT], ["HELD"])
        assert pin.sessions() == ["Active" if status == "Active" else "Revoked"]
        if ending == "rejected":
            cli("dlq", "discard", "--code", "HELD", "--reason", "a mistake")
        sync.together(*[b.user(3)] * (ending == "corrected"))
        assert (standing(pin), str(pin.user()["company_id"])) == (UNTOUCHED, b.COMPANY)
        assert pin.incident_kinds() == ["MASS_CHANGE"]

    def test_inspect_says_which_held_change_blocks_the_user(self, sync, cli):
        for event, change in (
            (b.user(2, TenantId=b.OTHER_COMPANY), "moved the account, or replaced its number"),
            (b.user_deleted(3), "deleted the account"),
        ):
            sync.together(event)
            assert cli("inspect", b.USER, "--json").json["barriers"] == [
                f"Talent has {change}. That is held in a mass change, so it is Blocked."
            ]

    def test_the_block_of_a_held_snapshot_applies_and_outlasts_its_rejection(self, sync, pin, cli):
        sync.together(b.user(2, PhoneNumber=None, Status="Blocked", TenantId=b.OTHER_COMPANY))
        assert standing(pin) == ("Blocked", b.PHONE, [DEFAULT], ["HELD"])
        cli("dlq", "discard", "--code", "HELD", "--reason", "a mistake")
        assert standing(pin) == ("Blocked", b.PHONE, [DEFAULT], [])

    def test_blocks_their_corrections_and_changes_of_new_users_still_apply(self, sync, pin):
        sync.together(b.user(id=b.OTHER_USER, PhoneNumber=None), b.user_deleted(2, b.OTHER_USER))
        sync.one_by_one(b.user(2, Email=None), b.user_blocked(3))
        assert (standing(pin), pin.user()["email"]) == (("Blocked", b.PHONE, [DEFAULT], []), None)
        assert pin.user(b.OTHER_USER)["status"] == "Archived"
        sync.together(b.user_unblocked(4))
        assert standing(pin) == UNTOUCHED

    def test_an_approved_move_is_not_held_again_when_its_company_comes(self, sync, pin, cli):
        sync.together(b.user(2, TenantId=(late := b.new_id())))
        cli("dlq", "replay", "--code", "HELD")
        sync.work()
        assert (pin.history()[-1], pin.roles()) == ("waiting", [])
        sync.together(b.tenant(id=late))
        assert standing(pin) == ("Active", b.PHONE, [("developer-manager", late)], [])

    def test_a_hundred_flawed_events_do_not_push_a_held_deletion_out_of_view(self, sync, pin):
        sync.together(b.user_deleted(2))
        sync.together(*[b.user_unblocked(version, at="soon") for version in range(3, 123)])
        sync.together(b.user_unblocked(123))
        assert standing(pin) == (*HELD_DELETION[:3], ["HELD"] + ["INVALID_EVENT"] * 120)

    @pytest.mark.parametrize("damage", [b.user_deleted(2), b.user(2, PhoneNumber=None)])
    @pytest.mark.parametrize("order", ["claim first", "damage first", "together"])
    def test_what_is_held_applies_once_another_user_claims_the_number(
        self, sync, pin, damage, order
    ):
        events = [b.user(id=b.OTHER_USER), damage][:: -1 if order == "damage first" else 1]
        (sync.together if order == "together" else sync.one_by_one)(*events)
        assert (pin.user(b.OTHER_USER)["phone_number"], pin.letters()) == (b.PHONE, [])
        assert pin.user()["status"] == "Archived" or pin.user()["phone_number"] is None

    def test_all_skips_a_held_letter_and_a_resend_or_an_import_stays_held(
        self, sync, pin, cli, api
    ):
        sync.together(deletion := b.user_deleted(2))
        pin.update_user(local_status="Blocked")
        for action in ("replay", "discard"):
            assert cli("dlq", action, "--all", "--reason", "tidy", "--json").json["count"] == 0
            body = {"action": action, "reason": "tidy"}
            assert api.post(f"/sync-states/User/{b.USER}/resolve", json=body).json()["count"] == 0
        for source in ("kafka", "import", "import", "repair"):
            sync.together(deletion, source=source)
            assert standing(pin) == HELD_DELETION

    def test_a_replay_by_its_code_approves_a_held_change(self, sync, pin, cli):
        sync.together(b.user_deleted(2))
        cli("dlq", "replay", "--code", "HELD")
        assert pin.user()["status"] == "Blocked"
        sync.work()
        assert standing(pin) == ("Archived", b.PHONE, [], [])
        sync.together(b.user(3))
        assert pin.user()["status"] == "Active"

    def test_a_discard_rejects_a_held_change_and_lifts_its_own_block_only(self, sync, pin, cli):
        sync.one_by_one(b.user_deleted(2), b.user_deleted(3))
        first, second = (each["id"] for each in pin.letters())
        cli("dlq", "discard", first, "--reason", "a mistake")
        assert standing(pin) == HELD_DELETION
        cli("dlq", "discard", second, "--reason", "a mistake")
        assert (standing(pin), pin.outbox()[-1]["payload"]["Status"]) == (UNTOUCHED, "Active")

        sync.one_by_one(b.user_blocked(4), b.user_deleted(5))
        cli("dlq", "discard", "--code", "HELD", "--reason", "a mistake")
        assert pin.user()["status"] == "Blocked"

    def test_the_incident_cannot_be_closed_while_a_letter_is_held_and_closing_counts_afresh(
        self, sync, pin, cli, signed_in
    ):
        close = ("incidents", "close", "--kind", "MASS_CHANGE", "--reason", "mended")
        sync.together(b.user(2, PhoneNumber=None))
        for refused in (cli(*close), cli(*close, "--dry-run")):
            assert (refused.code, "HELD" in refused.err) == (1, True)
        sync.together(b.user(3))
        assert cli(*close).code == 0
        sync.together(*[b.user_deleted(2, key) for key in signed_in(2)])
        assert (pin.incidents(), pin.letters()) == ([], [])


def test_inspect_names_the_fields_and_roles_that_each_event_changed(sync, pin, cli):
    sync.together(b.user())
    pin.grant("foreman", "Project", b.new_id())
    sync.one_by_one(
        b.user(2, Email="new@example.com"),
        b.user(3, Email="new@example.com"),
        b.user(4, Email="new@example.com", TenantId=(late := b.new_id())),
    )
    waiting = cli("inspect", b.USER, "--json").json["events"][-1]
    assert waiting["outcome"].endswith("foreman at once.")
    sync.together(b.tenant(id=late))

    assert [each["outcome"] for each in cli("inspect", b.USER, "--json").json["events"]] == [
        "Applied: created; granted developer-manager.",
        "Applied: changed email.",
        "Applied: no change.",
        "Applied, after being set aside: changed company_id; revoked developer-manager, foreman; "
        "granted developer-manager.",
    ]
