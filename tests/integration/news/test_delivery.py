"""Repeats, reordering, batch boundaries and several consumers all end in the same replicas."""

import random
from concurrent.futures import ThreadPoolExecutor
from uuid import UUID, uuid4

import pytest
from msgspec.structs import replace

from db.engine import engine
from news import ledger, replicas
from news.projection import Kind
from news.subscriber import store
from tests.support.news import News, has
from tests.support.news_messages import USER, Body, blocked, company, suspended, user
from tests.support.stored import reset_counters
from tests.support.waiting import wait_for

IDS = [UUID(int=number) for number in range(1, 9)]


def snapshots(dice: random.Random, version: int, id: UUID) -> list[Body]:
    status = dice.choice(["Active", "Active", "Blocked", "Suspended", "Archived", 3])
    kind = dice.choice(["Agent", "Notary"])
    return [
        user(version, id, Status=status, Type=kind, Name={"FirstName": f"Имя {version}"}),
        company(version, id, Status=status, Name=f"Компания {version}"),
    ]


def receive_in_random_batches(news: News, dice: random.Random, bodies: list[Body]) -> None:
    while bodies:
        size = dice.randint(1, 40)
        news.receive(*bodies[:size])
        bodies = bodies[size:]


def take_replicas(news: News) -> list[dict[str, object]]:
    """Return the replicas without their time of writing, and empty the tables for the next round."""
    rows = [read(id) | {"updated_at": None} for id in IDS for read in (news.author, news.company)]
    for table in ("author_replicas", "company_replicas", "seen_messages", "rejected_messages"):
        news.db.run(f"DELETE FROM news.{table}")
    reset_counters(news.db)
    return rows


def test_any_order_and_any_repetition_of_snapshots_ends_in_the_same_replica(news: News) -> None:
    dice = random.Random(1)
    history = [body for v in range(1, 6) for id in IDS for body in snapshots(dice, v, id)]
    news.receive(*history[-2 * len(IDS) :])
    newest = take_replicas(news)
    assert {row["source_version"] for row in newest} == {5}

    for _ in range(10):
        resent = [body | {"EventId": str(uuid4())} for body in dice.choices(history, k=20)]
        bodies = history + dice.choices(history, k=20) + resent
        dice.shuffle(bodies)
        receive_in_random_batches(news, dice, bodies)
        assert take_replicas(news) == newest


def test_rows_and_counters_do_not_depend_on_how_messages_fall_into_batches(news: News) -> None:
    dice = random.Random(2)
    bodies: list[Body] = []
    for _ in range(150):
        version, id = dice.randint(0, 9), dice.choice(IDS)
        choices = [*snapshots(dice, version, id), blocked(version, id), suspended(version, id)]
        bodies.append(dice.choice(choices + bodies[-1:]))

    def result() -> object:
        counts = [news.counted(name) for name in ("applied", "stale", "rejected", "unknown_enum")]
        assert all(counts)
        return counts, take_replicas(news)

    news.receive(*bodies)
    at_once = result()
    for body in bodies:
        news.receive(body)
    assert result() == at_once
    receive_in_random_batches(news, dice, bodies)
    assert result() == at_once


def test_a_redelivered_id_is_a_duplicate_and_not_stale(news: News) -> None:
    first = user(1)

    news.receive(first, first)
    news.receive(first, blocked(2) | {"EventId": first["EventId"].upper()})

    assert has(news.author(), status="Active", source_version=1)
    assert (news.counted("applied"), news.counted("stale")) == ({"author": 1}, {})


@pytest.mark.parametrize(
    "message_id", [str(uuid4()).encode(), b"outbox-17", b"\xff\0"], ids=["a UUID", "text", "bytes"]
)
def test_the_message_id_header_comes_before_the_event_id(news: News, message_id: bytes) -> None:
    news.receive(news.message(user(1), MessageId=message_id))
    news.receive(news.message(user(2), MessageId=message_id))
    assert news.author()["source_version"] == 1


@pytest.mark.parametrize("event_id", [None, " ", str(UUID(int=0))])
def test_messages_without_an_id_are_told_apart(news: News, event_id: str | None) -> None:
    bodies = [body | {"EventId": event_id} for body in (user(1), blocked(2), blocked(2))]

    news.receive(*(news.message(body, MessageId=None) for body in bodies))

    assert (news.counted("applied"), news.counted("stale")) == ({"author": 2}, {})


def test_a_batch_that_is_rolled_back_leaves_no_trace(news: News) -> None:
    batch = news.batch(user(), b"?")
    with engine().connect() as connection:
        store(connection, batch)
    assert news.author() == {}
    assert news.rejections() == []
    assert news.counted("applied") == {}
    assert news.logged() == []

    news.receive(*batch.messages)

    assert [line.get("action") for line in news.logged()] == ["created", None]


def test_a_block_that_races_the_first_snapshot_keeps_the_name(news: News) -> None:
    waiting = "SELECT 1 FROM pg_locks WHERE NOT granted"
    with ThreadPoolExecutor(1) as pool, engine().connect() as connection:
        store(connection, news.batch(user(1)))
        second = pool.submit(news.receive, blocked(2))
        wait_for(lambda: news.db.rows(waiting))
        connection.commit()
        second.result()

    assert has(news.author(), display_name="Имя Фамилия", status="Blocked", source_version=2)


def test_several_consumers_neither_deadlock_nor_count_twice(news: News) -> None:
    ids = [uuid4() for _ in range(100)]
    bodies = [make(version, id) for version in (1, 2, 3) for id in ids for make in (user, company)]

    def consume(seed: int) -> None:
        dice = random.Random(seed)
        receive_in_random_batches(news, dice, dice.sample(bodies, len(bodies)))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(consume, range(4)))

    for kind in Kind:
        versions = news.db.rows(f"SELECT source_version FROM news.{kind}_replicas")
        assert versions == [{"source_version": 3}] * 100
        assert news.counted("applied")[kind] + news.counted("stale")[kind] == 300


def test_the_sql_itself_refuses_an_older_version(news: News) -> None:
    news.receive(user(5))
    with engine().begin() as connection:
        [stored] = replicas.lock(connection, Kind.AUTHOR, [USER])
        replicas.update(connection, Kind.AUTHOR, [replace(stored, status="Blocked")])
    assert news.author()["status"] == "Active"


def test_pruning_forgets_only_old_messages_and_no_more_than_its_limit(
    news: News, setting, monkeypatch
) -> None:
    setting("RETENTION_DAYS", "1")
    monkeypatch.setattr(ledger, "PRUNE_BATCH_SIZE", 2)
    old = [user(1), user(2), user(3)]
    news.receive(*old, b"?", b"?")
    news.db.run("UPDATE news.seen_messages SET seen_at = now() - interval '2 days'")
    news.db.run("UPDATE news.rejected_messages SET rejected_at = now() - interval '2 days'")
    news.receive(user(4), b"?")

    for left in (2, 1, 1):
        with engine().begin() as connection:
            ledger.prune(connection)
        assert news.db.value("SELECT count(*) FROM news.seen_messages") == left

    assert news.db.value("SELECT count(*) FROM news.seen_messages") == len(news.rejections()) == 1
    news.receive(*old)
    assert (news.author()["source_version"], news.counted("stale")) == (4, {"author": 3})
