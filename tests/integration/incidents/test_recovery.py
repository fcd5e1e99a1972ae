"""The recovery from a restore, step by step, with no role running."""

from sqlalchemy import text

from db import positions
from db.engine import transaction
from tasks.recovery.steps import recover
from tests.support import builders as b
from tests.support import stored

RAISED = 10**12  # No Version that was counted up is so high.


def test_the_recovery_waits_for_the_re_read_and_for_a_locked_row_and_publishes_only_what_changed(
    sync, pin, database
):
    locked, unchanged = b.new_id(), b.new_id()
    stored.keep_written_messages(database)
    sync.together(
        b.tenant(), b.user(), *[b.user(id=key, PhoneNumber=None) for key in (locked, unchanged)]
    )
    stored.mark_messages_sent(database)
    stored.age(database, "sent messages", by="1 day")
    stored.set_bridge_position(database, 1)
    with transaction() as connection:
        positions.note_restore(connection, "bridge")
    stored.set_recovery(database, step="bridge")  # This test has no Kafka to read.
    sync.together(b.user_blocked(2, locked))
    sync.store(b.user_blocked(2))

    for next_offset in (1, 2):  # First the bridge is behind, and then the workers.
        stored.set_bridge_position(database, next_offset, end_at_joining=2)
        recover()
        assert pin.user(unchanged)["version"] == 1
    sync.work()
    with database.engine.begin() as other_code:
        other_code.execute(text(f"SELECT FROM identity.users WHERE id = '{locked}' FOR UPDATE"))
        recover()
        assert pin.user()["version"] > RAISED
        assert pin.user(unchanged)["version"] > RAISED
        assert pin.user(locked)["version"] <= RAISED
    recover()

    for key in (b.USER, locked):
        snapshots = [row["payload"] for row in pin.outbox(key) if "Status" in row["payload"]]
        assert (len(snapshots), snapshots[-1]["Status"]) == (3, "Blocked")
        assert snapshots[-1]["Version"] > RAISED
    assert len(pin.outbox(unchanged)) == 2
    assert pin.company()["version"] > RAISED
    assert not stored.is_recovering(database)
