"""The read side: signatures, and the condition for a public feed."""

import re
from uuid import uuid4

import pytest
from sqlalchemy import Integer, Uuid, column, event, select, table

from db.engine import engine
from news.tables import company_replicas
from talent_sync_client.news import (
    NEUTRAL_NAME,
    AuthorSignature,
    CompanySignature,
    Post,
    Signature,
    is_public,
    signatures,
)
from tests.support.news import News
from tests.support.news_messages import COMPANY, FILE, USER, blocked, company, suspended, user
from tests.support.released import ROOT

MANUAL = ROOT / "docs" / "news.md"


def test_a_signature_has_the_author_and_the_company_of_the_post(news: News) -> None:
    news.receive(user(AvatarFileId=FILE, CompanyId=uuid4()), company(LogoFileId=FILE))

    assert news.signature() == Signature(
        AuthorSignature(USER, "Имя Фамилия", True, "DeveloperManager", FILE),
        CompanySignature(COMPANY, "Компания", "Developer", FILE),
        public=True,
    )
    assert news.signature(company=None).company is None


def test_a_missing_replica_gives_a_neutral_signature_and_hides_nothing(news: News) -> None:
    assert news.signature() == Signature(AuthorSignature(USER, NEUTRAL_NAME), None, public=True)


def test_an_author_may_arrive_before_the_company(news: News) -> None:
    news.receive(user())
    early = news.signature()
    assert (early.author.known, early.company, early.public) == (True, None, True)

    news.receive(company())

    assert news.signature().company == CompanySignature(COMPANY, "Компания", "Developer", None)


def test_a_placeholder_gives_the_neutral_signature_and_keeps_its_restriction(news: News) -> None:
    news.receive(blocked(1), suspended(1))
    neutral = AuthorSignature(USER, NEUTRAL_NAME, blocked=True)
    assert news.signature() == Signature(neutral, None, public=False)


def test_an_archived_author_keeps_the_name(news: News) -> None:
    news.receive(user(Status="Archived"))
    author = news.signature().author
    assert (author.display_name, author.archived, author.blocked) == ("Имя Фамилия", True, False)


def test_any_number_of_posts_is_signed_in_order_by_two_queries(news: News) -> None:
    posts = [Post(uuid4(), uuid4()) for _ in range(300)] + [Post(USER, COMPANY)] * 2
    news.receive(user(), company())
    statements = []

    with engine().connect() as connection:
        event.listen(connection, "before_cursor_execute", lambda *call: statements.append(call[2]))
        assert signatures(connection, []) == statements == []
        signed = signatures(connection, posts)

    assert len(statements) == 2
    assert [each.author.id for each in signed] == [post.author_user_id for post in posts]
    assert [each.author.known for each in signed] == [False] * 300 + [True] * 2


def test_the_condition_the_manuals_sql_and_the_signatures_agree(news: News) -> None:
    unknown, stopped, archived, placeholder = (uuid4() for _ in range(4))
    news.receive(
        company(1),
        company(1, stopped, Status="Suspended"),
        company(1, archived, Status="Archived"),
        suspended(1, placeholder),
    )
    owners = [COMPANY, None, unknown, stopped, archived, placeholder]
    news.db.run("CREATE TABLE posts (id int, author_company_id uuid)")
    for id, owner in enumerate(owners):
        news.db.run("INSERT INTO posts VALUES (:id, :owner)", id=id, owner=owner)
    posts = table("posts", column("id", Integer), column("author_company_id", Uuid))
    feed = select(posts.c.id).where(is_public(posts.c.author_company_id))
    joined = feed.outerjoin(company_replicas, company_replicas.c.id == posts.c.author_company_id)
    [documented] = re.findall(r"```sql\n(SELECT posts.*?)```", MANUAL.read_text("utf-8"), re.S)

    with engine().connect() as connection:
        assert set(connection.scalars(feed)) == set(connection.scalars(joined)) == {0, 1, 2}
        signed = signatures(connection, [Post(USER, owner) for owner in owners])
    assert {row["id"] for row in news.db.rows(documented)} == {0, 1, 2}
    assert [each.public for each in signed] == [True] * 3 + [False] * 3


@pytest.mark.parametrize("spell", [str, lambda id: str(id).upper(), lambda id: id.hex])
def test_ids_as_text_sign_as_uuids_do(news: News, spell) -> None:
    news.receive(user(), company(), blocked(2), suspended(2))
    news.db.run("CREATE TABLE posts AS SELECT CAST(:id AS text) AS owner", id=spell(COMPANY))
    news.db.run("INSERT INTO posts VALUES ('')")
    posts = table("posts", column("owner"))

    with engine().connect() as connection:
        [signed] = signatures(connection, [Post(spell(USER), spell(COMPANY))])
        assert connection.execute(select(posts).where(is_public(posts.c.owner))).all() == [("",)]
        with pytest.raises(ValueError, match="not a UUID"):
            signatures(connection, [Post("42")])

    assert signed == news.signature()
    assert (signed.author.blocked, signed.public) == (True, False)
