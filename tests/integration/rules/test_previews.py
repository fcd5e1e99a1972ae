"""A preview runs the real rules on stored rows, and changes nothing."""

from itertools import product
from uuid import UUID

from bridge import intake
from db import aggregates, entities, set_aside
from db.engine import transaction
from db.previews import Preview
from domain import entries
from domain.preview import Trial, is_routine
from domain.users import UserReplica
from runtime.settings import Reading
from tests.support import builders as b
from tests.support.inline import record
from tests.support.pure import a_user


def preview(*items):
    read = intake.reader(Reading.load())
    new = [
        read(record(each), "import", "ordinary").entry if isinstance(each, dict) else each
        for each in items
    ]
    found, previewer = {}, Preview()
    with transaction() as connection:
        connection.exec_driver_sql("SET TRANSACTION READ ONLY")
        for kind in ("Tenant", "User"):
            due = entries.by_aggregate(each for each in new if each.event.aggregate_type == kind)
            rows = entities.of_type(kind).read(connection, due)
            states = aggregates.read(connection, kind, due)
            found |= previewer.add(connection, kind, due, rows, states)
    return {str(key): set(each) for key, each in (found | dict(previewer.finish())).items()}


def test_the_rules_give_no_effect_to_a_snapshot_that_is_called_routine():
    read, routine = intake.reader(Reading.model_construct()), 0
    pasts = [(), (b.user_blocked(3),), (b.user_deleted(3),), (b.user_deleted(3), b.user(4))]
    pins = [{}, {"status": "Blocked"}, {"status": "Archived"}, {"local_status": "Blocked"}]
    pins += [{"sync_source": None}, {"company_id": UUID(int=1)}, {"phone_number": None}]
    changes = [{}, {"Email": None}, {"Status": "Blocked"}, {"Status": "Deleted"}, {"Status": "?"}]
    changes += [{"TenantId": key} for key in (b.OTHER_COMPANY, str(UUID(int=1)))]
    changes += [{"PhoneNumber": number} for number in (None, b.OTHER_PHONE)]
    changes += [{"FullName": {"FirstName": "A", "Surname": "B"}}]
    for past, pin, change, version in product(pasts, pins, changes, range(1, 6)):
        user = a_user(b.user(2), *past)
        user.pin_sets(**pin)
        entry = read(record(b.user(version, **change)), "import", "correction").entry
        state, related = user.replica.state, user.replica.related
        if is_routine(entry.event, user.row, state, related.companies):
            trial = Trial(UserReplica(user.row, state, related), ())
            trial.judge([entry], None)
            assert trial.effects == (), (past, pin, change, version)
            routine += 1
    assert routine >= 60


def test_a_user_sees_the_company_that_the_same_change_creates(database):
    new, stray = b.new_id(), b.user(id=b.OTHER_USER, TenantId=b.new_id(), PhoneNumber=None)

    assert preview(b.user(TenantId=new), stray, b.tenant(id=new)) == {
        new: {"created"},
        b.USER: {"created", "roles_granted"},
        b.OTHER_USER: {"refused"},
    }


def test_two_users_can_swap_numbers_but_not_share_one(sync):
    sync.together(b.user(), b.user(id=b.OTHER_USER, PhoneNumber=b.OTHER_PHONE))
    claim = b.user(2, PhoneNumber=b.OTHER_PHONE)

    assert preview(claim) == {b.USER: {"phone_lost", "conflict"}}
    assert preview(claim, b.user(2, id=b.OTHER_USER)) == {
        b.USER: {"phone_changed"},
        b.OTHER_USER: {"phone_changed"},
    }


def test_a_held_deletion_is_previewed_and_so_are_its_replay_and_its_discard(sync, pin, setting):
    setting("MASS_CHANGE_LIMIT", 1)
    sync.together(b.user(), b.user(id=b.OTHER_USER, PhoneNumber=None))
    pin.sign_in()
    pin.sign_in(b.OTHER_USER)
    deletions = b.user_deleted(2), b.user_deleted(2, b.OTHER_USER)

    assert preview(*deletions) == {
        b.USER: {"deleted", "roles_revoked"},
        b.OTHER_USER: {"blocked", "held"},
    }

    sync.one_by_one(*deletions)
    with transaction() as connection:
        [letter] = set_aside.of_aggregates(connection, "User", [UUID(b.OTHER_USER)])
    replayed, discarded = entries.replay(letter, letter.event), entries.discard(letter)
    assert preview(replayed.entry) == {b.OTHER_USER: {"deleted", "roles_revoked"}}
    assert preview(discarded.entry) == {b.OTHER_USER: {"unblocked"}}
