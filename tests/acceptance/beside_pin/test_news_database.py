"""News on a PostgreSQL server of its own."""

import httpx
import pytest

from devstack.postgres import Postgres
from tests.support import builders as b
from tests.support import stored
from tests.support.database import Database
from tests.support.pin import Pin
from tests.support.processes import running
from tests.support.waiting import wait_for


@pytest.fixture
def news_server(tmp_path_factory):
    with running(Postgres(tmp_path_factory.mktemp("news"))) as server:
        yield server


def schemas(db):
    query = "SELECT DISTINCT schemaname FROM pg_stat_user_tables"
    return {row["schemaname"] for row in db.rows(query)}


def test_news_lives_apart_is_seen_by_operators_and_holds_up_nothing(unmigrated, news_server):
    deployment, pin, news = unmigrated, Pin(unmigrated.db), Database(news_server.url())
    deployment.env["TALENT_SYNC_NEWS_DATABASE_URL"] = news.url

    def status():
        return deployment.answer("status")

    def author():
        return news.value("SELECT status FROM news.author_replicas")

    assert deployment.cli("migrate").returncode == 0
    assert (schemas(pin.db), schemas(news)) == ({"identity", "sync", "ops"}, {"news", "ops"})
    assert deployment.cli("doctor").returncode == 0
    deployment.launch("news", database_url=None)
    url = deployment.start("api", "bridge", "worker", "beat")[0].url
    token = deployment.cli("token").stdout.strip()
    api = httpx.Client(
        base_url=url, headers={"Authorization": f"Bearer {token}"}, timeout=60, trust_env=False
    )

    def sign():
        return api.post("/api/v1/news/signatures", json={"posts": [{"author_user_id": b.USER}]})

    deployment.send(b.tenant(), b.user())
    wait_for(lambda: author() == "Active" and status()["healthy"])
    assert sign().json()["posts"][0]["author"]["display_name"] == "Образец Образцова"
    metrics = api.get("/metrics").text
    assert 'news_replica_applied_total{replica="author"} 1' in metrics

    stored.open_gap_incident(news, "news")
    [incident] = api.get("/api/v1/incidents").json()["items"]
    assert 'talent_sync_open_incidents{kind="GAP"} 1' in api.get("/metrics").text
    assert not status()["healthy"]
    assert deployment.cli("incidents", "close", incident["id"], "--reason", "seen").returncode == 0
    assert status()["healthy"]

    news_server.freeze()
    deployment.send(b.user_blocked(2))
    wait_for(lambda: pin.user()["status"] == "Blocked" and pin.quiet())
    assert "its database" in deployment.cli("status").stdout
    news_server.thaw()
    news_server.stop()
    assert not status()["healthy"]
    assert sign().status_code == 503
    for path in ("/metrics", "/healthz", "/api/v1/incidents", "/api/v1/status"):
        assert api.get(path).status_code == 200, path

    news_server.start()
    wait_for(lambda: author() == "Blocked" and status()["healthy"])
    api.close()
    news.close()


def test_news_moves_to_a_new_database_and_fills_it_from_the_topics(deployment, empty_database_url):
    [first, *_] = deployment.start("news", "bridge", "worker", "beat")
    deployment.send(b.tenant(), b.user())
    wait_for(lambda: deployment.db.value("SELECT count(*) FROM news.author_replicas"))
    first.stop()

    news = Database(empty_database_url)
    [moved] = deployment.launch("news", news_database_url=news.url)
    wait_for(lambda: "talent-sync migrate" in moved.output())
    assert deployment.cli("migrate", news_database_url=news.url).returncode == 0

    wait_for(
        lambda: news.value("SELECT display_name FROM news.author_replicas") == "Образец Образцова"
    )
    assert stored.incidents(news) == []
    news.close()
