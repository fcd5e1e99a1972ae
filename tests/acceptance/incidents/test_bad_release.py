"""The runbook's "A bad release of Talent", followed through real processes with the default limit."""

import pytest

from tests.support import builders as b
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow

STANDING = """
    SELECT id::text, status, phone_number, ARRAY(
        SELECT role || ' ' || coalesce(scope_id::text, '') FROM identity.role_assignments
        WHERE user_id = users.id AND revoked_at IS NULL ORDER BY 1
    ) AS roles FROM identity.users WHERE type = 'DeveloperManager' ORDER BY id
"""


class Story:
    """Starts with a thousand managers. Most have signed in, and some have had their roles narrowed."""

    def __init__(self, deployment):
        self.deployment, self.db = deployment, deployment.db
        self.phones = {key: b.new_phone() for key in sorted(b.new_id() for _ in range(1_000))}
        deployment.start("bridge", "worker", "beat", "news")
        deployment.send(b.tenant(), *self.snapshots(1))
        wait_for(lambda: len(self.standing()) == 1_000)
        self.db.run("""
            UPDATE identity.users SET status = 'Active' WHERE phone_number NOT LIKE '%0';
            UPDATE identity.role_assignments SET revoked_at = now() WHERE user_id::text LIKE '%a';
            INSERT INTO identity.role_assignments (user_id, role, scope_type, scope_id)
            SELECT id, 'foreman', 'Project', gen_random_uuid() FROM identity.users WHERE id::text ~ '[ab]$'
        """)
        self.before, self.began = self.standing(), self.db.value("SELECT now()").isoformat()

    def snapshots(self, version, count=None):
        chosen = list(self.phones.items())[:count]
        return [b.user(version, key, PhoneNumber=phone) for key, phone in chosen]

    def standing(self):
        return self.db.rows(STANDING)

    def run(self, *command):
        done = self.deployment.cli(*command)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def close_the_incident(self):
        incidents = self.deployment.answer("incidents", "list")
        assert [each["kind"] for each in incidents] == ["MASS_CHANGE"]
        self.run("incidents", "close", "--kind", "MASS_CHANGE", "--reason", "dealt with")
        assert self.run("status").startswith("All is well.")


@pytest.fixture
def story(deployment):
    return Story(deployment)


def test_600_mistaken_deletions_end_with_everyone_as_before(story, deployment, pin):
    deployment.send(*[b.user_deleted(2, key) for key in list(story.phones)[:600]])
    wait_for(lambda: pin.count_users("status IN ('Blocked', 'Archived')") == 600)
    assert pin.count_users("status = 'Archived' AND local_status = 'Active'") == 100
    assert not deployment.answer("status")["healthy"]
    unlucky = story.db.one(
        "SELECT id::text, phone_number FROM identity.users WHERE status = 'Archived' LIMIT 1"
    )
    pin.add_investor(unlucky["phone_number"])

    deployment.send(*story.snapshots(3, 600))
    wait_for(lambda: pin.count_users("replica_version = 3") == 599)
    wait_for(lambda: pin.letter_codes() == ["PHONE_CONFLICT"])
    restore = ("roles", "restore", "--since", story.began, "--reason", "Talent's bad release")
    [left_out] = deployment.answer(*restore)["skipped"]
    assert left_out["external_id"] == unlucky["id"]

    others = [row for row in story.standing() if row["id"] != unlucky["id"]]
    assert others == [row for row in story.before if row["id"] != unlucky["id"]]
    story.run("conflicts", "take-number", pin.letters()[0]["id"], "--reason", "care checked")
    wait_for(lambda: pin.count_users("replica_version = 3") == 600)
    story.run(*restore)
    assert story.standing() == story.before
    story.close_the_incident()


def test_a_dropped_phone_field_ends_with_everyone_as_before(story, deployment, pin, export):
    dropped = story.snapshots(2)
    for each in dropped:
        del each["Payload"]["PhoneNumber"]
    deployment.send(*dropped[:500])
    wait_for(lambda: len(pin.letters()) + pin.count_users("phone_number IS NULL") == 500)

    with_phones = pin.count_users("phone_number IS NOT NULL")
    repair = deployment.cli("verify", export(b.tenant(), *dropped), "--repair", "--wait")

    assert f"People who would lose access by this repair: {with_phones}." in repair.stdout
    assert pin.count_users("phone_number IS NULL AND status = 'Active'") == 100
    assert pin.letter_codes() == ["HELD"] * 800
    deployment.send(*story.snapshots(3))
    wait_for(lambda: pin.count_users("replica_version = 3") == 1_000)
    assert story.standing() == story.before
    story.close_the_incident()


def test_a_real_mass_deletion_is_approved(story, deployment, pin):
    deployment.send(*[b.user_deleted(2, key) for key in story.phones])
    wait_for(lambda: len(pin.letters()) == 800)
    early = deployment.cli("incidents", "close", "--kind", "MASS_CHANGE", "--reason", "early")
    assert early.returncode == 1

    story.run("dlq", "replay", "--code", "HELD", "--reason", "the company has closed")

    wait_for(lambda: pin.count_users("status = 'Archived'") == 1_000)
    assert [row for row in story.standing() if row["roles"]] == []
    story.close_the_incident()
