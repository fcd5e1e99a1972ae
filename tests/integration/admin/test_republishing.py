"""What `republish` writes to the outbox, and under which Versions."""

from concurrent.futures import ThreadPoolExecutor
from uuid import UUID

import pytest
from sqlalchemy import text

from admin.actions import republish as action
from admin.actions.audit import Actor
from admin.actions.refusals import NotFound
from tasks import republishing
from tests.support import builders as b
from tests.support import stored
from tests.support.waiting import wait_for


def republish(tell=print, ids=()):
    return action.republish([UUID(each) for each in ids], Actor("tester"), "a test", tell)


def test_every_replica_goes_once_with_companies_first_and_pins_own_left_out(
    sync, pin, database, monkeypatch
):
    monkeypatch.setattr(action, "BATCH_SIZE", 2)
    ids = sorted(b.new_id() for _ in range(5))
    sync.together(b.tenant(), *[b.manager(id) for id in ids])
    sync.together(b.user_deleted(2, ids[0]))
    pin.add_investor()
    before = len(stored.written_messages(database))

    assert republish() == action.Republished(companies=1, users=5, refused={}, pending=0)

    rows = [row | {"key": str(row["key"])} for row in stored.written_messages(database)[before:]]
    assert [(row["event_type"], row["key"]) for row in rows] == [
        ("CompanyUpsertedKafkaEvent", b.COMPANY),
        *[(f"User{kind}KafkaEvent", id) for id in ids for kind in ("Upserted", "AccessChanged")],
    ]
    version = pin.user(ids[0])["version"]
    assert rows[1]["payload"].items() >= {"Status": "Archived", "Version": version}.items()
    assert rows[2]["payload"] == {"UserId": ids[0], "Roles": [], "Version": version}


def test_a_counter_that_was_taken_back_passes_every_version_of_an_earlier_republish(sync, pin):
    sync.together(b.tenant(), b.user())
    republish()
    highest = pin.user()["version"]
    pin.update_user(version=1)
    republish()
    assert pin.user()["version"] > highest > 1_700_000_000_000


def test_a_counter_that_is_ahead_of_the_clock_still_rises(sync, pin):
    sync.together(b.tenant(), b.user())
    pin.update_user(version=2**62)
    republish()
    assert pin.user()["version"] == 2**62 + 1


def test_a_locked_user_holds_no_other_and_is_published_once_it_is_free(sync, pin, database):
    sync.together(b.tenant(), b.user(), b.user(1, b.OTHER_USER, PhoneNumber=b.OTHER_PHONE))
    said = []
    with ThreadPoolExecutor(1) as pool:
        with database.engine.begin() as other_code:
            other_code.execute(
                text(f"SELECT FROM identity.users WHERE id = '{b.OTHER_USER}' FOR UPDATE")
            )
            running = pool.submit(republish, said.append)
            wait_for(lambda: pin.user()["version"] > 1, 20)
            sync.together(b.user_blocked(2))
            assert (pin.user()["status"], pin.user(b.OTHER_USER)["version"]) == ("Blocked", 1)
            assert b.OTHER_USER in wait_for(lambda: said)[0]
        assert running.result().users == 2
    assert pin.user(b.OTHER_USER)["version"] > 1


def test_ids_name_the_only_ones_to_publish_and_may_be_pins_own(sync, pin):
    sync.together(b.tenant(), b.user())
    pin.add_investor(b.OTHER_PHONE)
    with pytest.raises(NotFound):
        republish(ids=[b.INVESTOR, b.OTHER_USER])
    assert pin.outbox(b.INVESTOR) == []

    done = republish(ids=[b.INVESTOR, b.COMPANY])

    assert (done.companies, done.users, pin.user()["version"]) == (1, 1, 1)
    assert pin.outbox(b.INVESTOR)[0]["payload"]["Type"] == "Investor"


def test_a_user_whom_the_database_refuses_is_named_and_stops_no_other(sync, pin, database):
    ids = sorted(b.new_id() for _ in range(9))
    sync.together(b.tenant(), *[b.user(1, id, PhoneNumber=None) for id in ids])
    database.run(
        f"ALTER TABLE identity.users ADD CONSTRAINT trap CHECK (id <> '{ids[3]}') NOT VALID"
    )

    done = republish()

    assert done.users == 8
    assert done.refused == {UUID(ids[3]): "PostgreSQL raised CheckViolation on trap"}
    assert [pin.user(id)["version"] > 1 for id in ids] == [id != ids[3] for id in ids]


def test_republish_adds_no_more_to_the_outbox_than_the_relay_sends_in_a_moment(
    sync, database, monkeypatch
):
    monkeypatch.setattr(action, "QUIET_SECONDS", 0)
    sync.together(b.tenant(), *[b.user(1, b.new_id(), PhoneNumber=None) for _ in range(1_600)])
    stored.mark_messages_sent(database)
    queued = []

    done = republish(tell=lambda _: queued.append(stored.mark_messages_sent(database)))

    assert (done.users, len(queued)) == (1_600, 3)
    assert max(queued) < republishing.CROWDED_ROWS + 2 * republishing.BATCH_SIZE
