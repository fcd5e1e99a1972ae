"""What pruning removes, and what it must leave."""

from tasks.periodic import prune
from tests.support import builders as b
from tests.support import stored
from tests.support.inline import record


def grow_old_and_prune(database):
    stored.age(database, "finished entries", "open entries", "sent messages", by="15 days")
    prune()


def test_old_finished_rows_lose_their_personal_data_and_keep_their_ids(sync, pin, database):
    events = b.user(FullName=None), b.user(2)
    sync.one_by_one(*events)
    stored.mark_messages_sent(database)
    grow_old_and_prune(database)
    left = stored.finished_entries(database, aggregate_id=b.USER)
    assert [(str(each["key"]), each["event"], each["record"]) for each in left] == [
        (each["EventId"], None, None) for each in events
    ]
    assert pin.outbox() == []


def test_after_journal_days_only_the_ids_that_could_come_back_as_dead_letters_stay(
    sync, pin, database
):
    sync.one_by_one(b.user(FullName=None), b.user(2))
    for age, history in (("399 days", ["superseded", "applied"]), ("2 days", ["superseded"])):
        stored.age(database, "finished entries", by=age)
        prune()
        assert pin.history() == history


def test_recent_rows_open_letters_waiting_events_and_unsent_rows_stay(sync, pin, database):
    sync.together(b.user(FullName=None), b.user(id=b.OTHER_USER, TenantId=b.new_id()))
    prune()
    assert pin.history(b.COMPANY) == ["applied"]
    grow_old_and_prune(database)
    assert pin.history() == ["dead"]
    assert pin.history(b.OTHER_USER) == ["waiting"]
    assert pin.history(b.COMPANY) == ["applied"]
    assert [each["event"] for each in stored.entries(database, aggregate_id=b.COMPANY)] == [None]
    assert all(each["record"] for each in stored.open_entries(database))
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


def test_a_parked_row_is_pruned_only_once_its_incident_is_closed(database):
    stored.add_parked_message(database, age="15 days")
    prune()
    assert len(stored.parked_messages(database)) == 1
    stored.close_incidents(database)
    prune()
    assert stored.parked_messages(database) == []
