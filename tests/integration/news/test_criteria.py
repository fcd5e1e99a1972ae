"""The requirement's seven acceptance criteria, in its order."""

from datetime import UTC, datetime
from uuid import uuid4

from tests.support.news import News, everything_stored, has
from tests.support.news_messages import (
    COMPANY,
    EMAIL,
    FILE,
    PHONE,
    blocked,
    company,
    suspended,
    user,
)


def test_the_first_sync_stores_every_field(news: News) -> None:
    news.receive(user(3, Status="Invited", AvatarFileId=FILE), company(2, LogoFileId=FILE))

    assert has(
        news.author(),
        display_name="Имя Фамилия",
        type="DeveloperManager",
        company_id=COMPANY,
        avatar_file_id=FILE,
        status="Active",
        source_version=3,
        synced_at=datetime(2026, 12, 1, 6, 3, tzinfo=UTC),
    )
    assert has(
        news.company(),
        name="Компания",
        type="Developer",
        logo_file_id=FILE,
        status="Active",
        source_version=2,
    )
    assert news.counted("applied") == {"author": 1, "company": 1}


def test_a_version_that_is_not_higher_changes_nothing(news: News) -> None:
    news.receive(user(5), company(5))
    before = news.author(), news.company()

    news.receive(user(4, Status="Archived"), blocked(5), company(4, Name="Прежняя"))

    assert (news.author(), news.company()) == before
    assert news.counted("stale") == {"author": 2, "company": 1}


def test_a_blocked_author_keeps_the_name_and_the_posts(news: News) -> None:
    news.receive(user(1), company(1))
    before = news.author()

    news.receive(blocked(2))

    assert has(news.author(), status="Blocked", source_version=2, synced_at=before["synced_at"])
    assert news.author()["updated_at"] > before["updated_at"]
    signature = news.signature()
    assert signature.author.blocked and signature.public
    assert signature.author.display_name == "Имя Фамилия"


def test_a_suspended_companys_posts_leave_the_public_feed(news: News) -> None:
    news.receive(user(1), company(1))
    assert news.signature().public

    news.receive(suspended(2))

    assert has(news.company(), status="Suspended", source_version=2, name="Компания")
    assert not news.signature().public
    assert news.author()["status"] == "Active"


def test_an_unknown_enum_gets_the_safest_value_and_a_warning(news: News) -> None:
    news.receive(user(Type="Notary", Status="Dormant"), company(Status="Dormant"))

    assert has(news.author(), type="Agent", status="Blocked")
    assert news.company()["status"] == "Suspended"
    assert news.counted("unknown_enum") == {"user_type": 1, "user_status": 1, "company_status": 1}
    warned = {line["field"] for line in news.logged() if line["level"] == "warning"}
    assert warned == {"user_type", "user_status", "company_status"}


def test_a_deletion_keeps_the_replica_and_does_not_cascade(news: News) -> None:
    colleague = uuid4()
    news.receive(user(1), user(1, colleague), company(1))

    news.receive(user(2, Status="Archived"), company(2, Status="Archived"))

    assert has(news.author(), status="Archived", display_name="Имя Фамилия")
    assert has(news.company(), status="Suspended", name="Компания")
    assert has(news.author(colleague), status="Active", company_id=COMPANY)


def test_no_phone_or_email_is_stored_or_logged(news: News) -> None:
    first = user(1)
    news.receive(
        first,
        first,
        user(1),
        user(2, Type=EMAIL, Status=PHONE) | {"EventId": EMAIL, "CorrelationId": PHONE},
        user(3, UserId=EMAIL),
        user(4) | {"ContractVersion": PHONE},
        f"{PHONE} {EMAIL}".encode(),
    )

    assert len(news.rejections()) == 3
    assert len(news.logged()) == 9
    written = everything_stored(news.db) + str(news.logged())
    assert "Имя Фамилия" in written
    assert PHONE[2:] not in written and EMAIL not in written
