"""No content stops a partition: it is rejected by position, or skipped."""

import random

from confluent_kafka import Message

from tests.support.news import News, has
from tests.support.news_messages import Body, blocked, company, encode, suspended, user

BAD_VERSION = "Version is not a whole number from 1 to 2^63-1"
BAD_BODY = "the body is not a readable JSON object"
BAD_YEAR = "OccurredAt is not between the years 1970 and 9998"

UNREADABLE: list[tuple[Body | bytes | None, str]] = [
    (None, "the message is a tombstone, and no replica is ever deleted"),
    (b"", BAD_BODY),
    (b"\xff\x00\xfe", BAD_BODY),
    (b"[]", BAD_BODY),
    (encode(user())[:-1], BAD_BODY),
    (b'{"Payload":' + b"[" * 100_000 + b"]" * 100_000 + b"}", BAD_BODY),
    (b"{}", "EventType is missing"),
    (user() | {"Payload": None}, "Payload is not an object"),
    (user(0), BAD_VERSION),
    (user(-1), BAD_VERSION),
    (blocked(2**63), BAD_VERSION),
    (company(10**400), BAD_VERSION),
    (user(Version=True), BAD_VERSION),
    (user(Version=1.5), BAD_VERSION),
    (user(UserId=None), "UserId is missing"),
    (user(UserId="00000000-0000-0000-0000-000000000000"), "UserId is missing"),
    (suspended(1, CompanyId=7), "CompanyId is not a UUID"),
    (user(AvatarFileId="avatar.png"), "AvatarFileId is not a UUID"),
    (user(Name="Имя Фамилия"), "Name is not an object"),
    (user(Name={"FirstName": "a\0"}), "Name.FirstName holds a NUL or a lone surrogate"),
    (company(Name="\ud800"), "Name holds a NUL or a lone surrogate"),
    (company(Name=7), "Name is not text"),
    (encode(user()).replace("Фамилия".encode(), b"\xff"), "Name.LastName is not text"),
    (user() | {"OccurredAt": None}, "OccurredAt is not a time"),
    (user() | {"OccurredAt": "2026-02-30T00:00:00Z"}, "OccurredAt is not a time"),
    (user() | {"OccurredAt": "0001-01-01T00:00:00+03:00"}, BAD_YEAR),
    (user() | {"OccurredAt": "9999-12-31T23:59:59-12:00"}, BAD_YEAR),
]


def test_an_unreadable_message_is_recorded_by_position_and_reason(news: News) -> None:
    news.receive(*(body for body, _ in UNREADABLE), user(1))

    recorded = [(row["offset"], row["reason"]) for row in news.rejections()]
    assert recorded == [(offset, reason) for offset, (_, reason) in enumerate(UNREADABLE)]
    assert news.counted("rejected") == {"author": len(UNREADABLE) - 4, "company": 4}
    assert news.counted("applied") == {"author": 1}


def test_another_contract_version_is_rejected(news: News) -> None:
    news.receive(*(user() | {"ContractVersion": other} for other in (2, 0, None, True, "1")))

    assert [row["reason"] for row in news.rejections()] == ["ContractVersion is not 1"] * 5
    assert news.author() == {}


def test_a_message_is_rejected_once_however_often_it_is_read(news: News) -> None:
    message = news.message(b"?")

    news.receive(message, message)
    news.receive(message)

    assert len(news.rejections()) == len(news.logged()) == 1
    assert has(
        news.logged()[0], topic="pin.identity.users.v1", partition=0, offset=0, reason=BAD_BODY
    )
    assert news.counted("rejected") == {"author": 1}


def test_a_rejected_message_can_be_sent_again_mended(news: News) -> None:
    mended = user()
    news.receive(mended | {"OccurredAt": "?"}, mended)
    assert news.author()["source_version"] == 1


def test_other_event_types_are_skipped(news: News) -> None:
    other = {"EventType": "UserSignedInKafkaEvent", "ContractVersion": 9, "Payload": []}

    news.receive(user() | other, encode(company()))  # The second is on the users topic.

    assert (news.author(), news.company(), news.rejections()) == ({}, {}, [])


def test_a_damaged_snapshot_still_takes_away_but_never_gives_back(news: News) -> None:
    news.receive(company(1))

    news.receive(company(2, Status="Archived", Name="Новая", LogoFileId="logo.png"))
    news.receive(company(3, Status="Active", LogoFileId="logo.png"))

    assert has(news.company(), status="Suspended", name="Компания", source_version=2)
    assert [row["reason"] for row in news.rejections()] == [
        "LogoFileId is not a UUID; only the status was taken",
        "LogoFileId is not a UUID",
    ]


def test_the_largest_values_fit_their_columns(news: News) -> None:
    late = {"OccurredAt": "9998-12-31T23:59:59-23:59"}

    news.receive(
        user(2**63 - 1, Name={"FirstName": "🏠" * 9_000}) | late,
        company(Name="🏠" * 9_000, Type="🏠" * 9_000),
    )

    assert has(news.author(), display_name="🏠" * 384, source_version=2**63 - 1)
    assert has(news.company(), name="🏠" * 256, type="🏠" * 32)
    warned = [line["field"] for line in news.logged() if line["level"] == "warning"]
    assert warned == ["display_name", "name", "type"]


def test_randomly_damaged_messages_never_fail_a_batch(news: News) -> None:
    dice = random.Random(1)
    splinters = [b"", b'"', b"\\", b"\\u0000", b"\\ud800", b"\xff", b"\0", b"[", b"-", b"9" * 30]
    messages = []
    for version in range(1, 3_000):
        whole = news.message(dice.choice([user, company, blocked, suspended])(version))
        body = bytearray(whole.value() or b"")
        at = dice.randrange(len(body))
        body[at : at + dice.randrange(3)] = dice.choice(splinters)
        messages.append(Message(whole.topic(), 0, whole.offset(), value=bytes(body)))

    news.receive(*messages)

    assert len(news.rejections()) == sum(news.counted("rejected").values()) > 1_000
    assert len(news.logged()) > 2_500  # The rest became other event types.
