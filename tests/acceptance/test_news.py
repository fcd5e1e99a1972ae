"""The news role as a real process on a real broker."""

from uuid import UUID, uuid4

from sqlalchemy import Uuid, column, select, table

from talent_sync_client.news import Post, Signature, is_public, signatures
from tests.support import builders as talent
from tests.support.deployment import Deployment
from tests.support.news import everything_stored
from tests.support.news_messages import COMPANY, EMAIL, PHONE, USER, blocked, company, encode, user
from tests.support.waiting import wait_for


def test_a_talent_block_reaches_the_feed(deployment: Deployment) -> None:
    post = Post(UUID(talent.USER), UUID(talent.COMPANY))
    posts = table("posts", column("author_company_id", Uuid))
    deployment.db.run("CREATE TABLE posts (author_company_id uuid)")
    deployment.db.run("INSERT INTO posts VALUES (:id), (NULL)", id=talent.COMPANY)

    def feed() -> set[UUID | None]:
        with deployment.db.engine.connect() as connection:
            query = select(posts).where(is_public(posts.c.author_company_id))
            return set(connection.scalars(query))

    def signature() -> Signature:
        with deployment.db.engine.connect() as connection:
            return signatures(connection, [post])[0]

    deployment.start("bridge", "worker", "beat", "news")
    deployment.send(talent.tenant(), talent.user(Email=EMAIL, PhoneNumber=PHONE))
    wait_for(lambda: signature().author.known and signature().company)
    assert signature().author.display_name == "Образец Образцова"
    assert not signature().author.blocked

    deployment.send(talent.user_blocked(2))
    wait_for(lambda: signature().author.blocked)
    assert feed() == {post.author_company_id, None}

    deployment.send(talent.tenant_blocked(2))
    wait_for(lambda: feed() == {None})

    deployment.send(talent.tenant_unblocked(3))
    wait_for(lambda: feed() == {post.author_company_id, None})
    assert deployment.db.rows("SELECT * FROM news.rejected_messages") == []


def test_no_phone_or_email_reaches_a_news_table_or_log_line(deployment: Deployment) -> None:
    first = encode(user(1))
    bodies = [
        first,
        first,
        first[:-1],
        None,
        encode(user(2, Type=EMAIL, Status=PHONE) | {"EventId": EMAIL, "CorrelationId": PHONE}),
        encode(user(3, AvatarFileId=EMAIL)),
        encode(user(1, uuid4(), Version=PHONE)),
        encode(blocked(9)),
    ]
    for body in bodies:
        deployment.send_raw(deployment.topics.pin_users_topic, str(USER), body, {"Note": EMAIL})
    deployment.send_raw(deployment.topics.pin_companies_topic, str(COMPANY), encode(company()))

    deployment.start("news")

    def logged(event: str) -> int:
        return sum(line["event"] == event for line in deployment.log_lines("news"))

    wait_for(lambda: (logged("news event"), logged("message rejected")) == (5, 4))
    written = everything_stored(deployment.db) + deployment.logs("news")
    assert "Имя Фамилия" in written
    assert PHONE[2:] not in written and EMAIL not in written
