"""`republish`, from a restored database through the real broker to the news replicas."""

from tests.support import builders as b
from tests.support import stored
from tests.support.waiting import wait_for


def renamed(version):
    return b.user(version, FullName=b.full_name(last=f"v{version}"))


def test_news_follows_again_after_a_restore_and_a_republish(deployment, pin):
    def author():
        row = pin.author()
        return row.get("display_name"), row.get("source_version")

    deployment.start("bridge", "worker", "beat", "news")
    deployment.send(b.tenant())
    wait_for(pin.company)  # Snapshots that waited for the company would apply as one.
    deployment.send(*map(renamed, range(1, 6)))
    wait_for(lambda: author() == ("Образец v5", 5))

    # A restore takes PIN's counter back, so readers drop what is published next.
    pin.update_user(version=1)
    deployment.send(renamed(6))
    wait_for(lambda: pin.counter("news_replica_stale_total") == 1)
    assert author() == ("Образец v5", 5)

    done = deployment.cli("republish", "--reason", "restored")

    assert (done.returncode, done.stderr) == (0, "")
    assert "companies: 1, users: 1" in done.stdout
    version = pin.user()["version"]
    wait_for(lambda: author() == ("Образец v6", version))
    deployment.send(renamed(7))
    wait_for(lambda: author() == ("Образец v7", version + 1))
    access = deployment.published(deployment.topics.pin_access_topic)[-1].body["Payload"]
    assert (access["Version"], len(access["Roles"])) == (version, 1)
    assert [each["reason"] for each in stored.audit(pin.db, action="republish")] == ["restored"]
