from tasks.periodic import prune
from tests.support import builders as b
from tests.support import stored
from tests.support.inline import record


def grow_old_and_prune(database):
    stored.age(database, "finished entries", "open entries", "sent messages", by="15 days")
    prune()


def test_old_finished_rows_go_and_with_them_their_personal_data(sync, pin, database):
    sync.one_by_one(b.user(FullName=None), b.user(2))
    stored.mark_messages_sent(database)
    grow_old_and_prune(database)
    left = stored.finished_entries(database)
    assert [(each["event"], each["record"]) for each in left] == [(None, None)]
    assert pin.outbox() == []


def test_recent_rows_open_letters_waiting_events_and_unsent_rows_stay(sync, pin, database):
    sync.together(b.user(FullName=None), b.user(id=b.OTHER_USER, TenantId=b.new_id()))
    prune()
    assert pin.history(b.COMPANY) == ["applied"]
    grow_old_and_prune(database)
    assert (pin.history(), pin.history(b.OTHER_USER), pin.history(b.COMPANY)) == (
        ["dead"],
        ["waiting"],
        [],
    )
    assert len(pin.outbox(b.COMPANY)) == 1


def test_pruned_events_that_come_again_are_harmless(sync, pin, database):
    history = [
        None,
        b.user(TenantId=b.new_id()),
        b.user(2, Status="Frozen"),
        b.user(3),
        b.user_blocked(4),
        b.user_unblocked(5),
    ]
    records = [record(event, key=b.USER) for event in history]
    sync.one_by_one(*records)
    pin.sign_in()
    before = pin.user(), pin.outbox()
    grow_old_and_prune(database)
    sync.one_by_one(*records)
    assert (pin.user(), pin.outbox()) == before
    assert (pin.sessions(), pin.letters()) == (["Active"], [])
