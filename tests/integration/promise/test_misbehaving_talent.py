"""However Talent misbehaves, PIN ends as Talent is, or an operator has been told of that aggregate.

Each seed plays many histories side by side on PostgreSQL, one aggregate to each.
"""

import json
import os
from random import Random

import pytest

from admin.actions import planning
from admin.actions.audit import Actor
from admin.actions.erasing import Erase
from admin.actions.refusals import Invalid
from admin.actions.resolving import Discard, Replay
from admin.actions.settling import Accept
from tasks.periodic import prune, watch
from tests.support import builders as b
from tests.support import stored
from tests.support.inline import record
from tests.support.talents import MATTERS, Talent

HISTORIES = int(os.environ.get("TALENT_HISTORIES", 200))
SEEDS = range(int(os.environ.get("TALENT_SEEDS", 2)))
OPERATOR, REASON = Actor("operator"), "a test"
STATUSES = {"Archived": "Deleted", "Blocked": "Blocked", "Suspended": "Blocked"}


class Play:
    """Carries the Talents' events and exports to PIN, and acts as PIN's operator."""

    def __init__(self, random, sync, database, talents):
        self.random, self.sync, self.database = random, sync, database
        self.talents = {each.id: each for each in talents}
        self.delivered = {each.id: [] for each in talents}
        self.by_position = {}
        self.given_up = {each.id: [] for each in talents}  # The events that the operator discarded.
        self.erased = {}  # Talent's newest snapshot when the operator erased the user.
        self.ever_contradicted = set()

    def some(self, things, share):
        return [each for each in things if self.random.random() < share]

    def send(self, pairs, source="kafka"):
        records = []
        for talent, said in pairs:
            at = said.at if source == "kafka" else talent.now + 100
            records.append(record(said.sent, talent.type, talent.id, timestamp=int(at * 1000)))
            self.by_position[records[-1].position] = talent, said
            talent.log.append(f"  {source}: {said}")
            if source == "kafka":
                self.delivered[talent.id].append(said)
        self.sync.store(*records, source=source)

    def round(self):
        talents = list(self.talents.values())
        for each in talents:
            each.step()
        self.send([(each, said) for each in talents for said in each.take_from_backlog()])
        again = [each for each in self.some(talents, 0.08) if self.delivered[each.id]]
        self.send([(each, self.random.choice(self.delivered[each.id])) for each in again])
        old = [each for each in self.some(talents, 0.2) if each.exports]
        self.send([(each, self.random.choice(each.exports)) for each in old], "import")
        self.send([(each, each.export()) for each in self.some(talents, 0.04)], "import")
        self.send([(each, each.export()) for each in self.some(talents, 0.04)], "repair")
        for each in self.some(talents, 0.07):
            each.log.append("  the late company comes")
            self.sync.store(b.tenant(id=each.late_company, Name=each.late_company))
        self.sync.work()
        self.watch([each for each in talents if each.backlog])
        self.operate()
        if self.random.random() < 0.15:
            stored.age(self.database, "finished entries", by="15 days")
            prune()

    def watch(self, behind):
        """Open incidents, but not for Talents with a backlog: the bridge has not caught up with those."""
        stored.end_grace_of_disputes(self.database, but=[each.id for each in behind])
        watch()
        self.ever_contradicted |= self.contradictions().keys()

    def contradictions(self):
        """Return the ids of the open incidents, in the order of their aggregates' ids."""
        rows = stored.open_incidents(self.database)
        return dict(sorted((str(row["external_id"]), row["id"]) for row in rows))

    def operate(self):
        discarded = []
        for letter in self.some(stored.dead_letters(self.database), 0.25):
            talent, said = self.by_position.get(letter["position"], (None, None))
            if talent and said.sent != said.sound and self.random.random() < 0.4:
                talent.log.append(f"  corrected: {said}")
                body = json.dumps(said.sound).encode()
                try:
                    planning.run(Replay([letter["id"]], body=body), OPERATOR, REASON)
                except Invalid as refusal:  # The dead letter stays.
                    assert "would change nothing" in str(refusal)
            elif talent:
                talent.log.append(f"  discarded: {said}")
                self.given_up[talent.id].append(said)
                discarded.append(letter["id"])
        if discarded:
            planning.run(Discard(discarded), OPERATOR, REASON)
        # The operator asks Talent first, and accepts only if its Versions have really been wrong.
        confirmed = [
            each
            for each in self.contradictions().items()
            if "versions" in self.talents[each[0]].faults
        ]
        if accepted := dict(self.some(confirmed, 0.4)):
            for key in accepted:
                self.talents[key].log.append("  accepted")
            planning.run(Accept(list(accepted.values())), OPERATOR, REASON)
        self.sync.work()
        archived = "SELECT id FROM identity.users WHERE status = 'Archived' ORDER BY id"
        if erased := self.some([row["id"] for row in self.database.rows(archived)], 0.15):
            self.erase(erased)

    def erase(self, ids):
        for letter in stored.open_entries(self.database):
            if letter["aggregate_id"] in ids and letter["position"] in self.by_position:
                talent, said = self.by_position[letter["position"]]
                self.given_up[talent.id].append(said)
        for talent in (self.talents[str(key)] for key in ids):
            talent.log.append("  erased")
            self.erased[talent.id] = talent.latest["fields"]
        planning.run(Erase(ids), OPERATOR, REASON)

    def come_to_rest(self):
        talents = self.talents.values()
        self.send([(each, said) for each in talents for said in each.backlog])
        self.sync.work()
        self.watch([])
        # An unreadable record may hold an erased user's data, so the erasure throws it away too.
        for position in stored.unreadable_and_erased(self.database):
            talent, said = self.by_position[position]
            self.given_up[talent.id].append(said)

    def differences(self):
        """Return the story of each aggregate that differs from Talent, and of which nobody was told."""
        rows = self.database.rows("""
            SELECT id, status, phone_number, company_id::text FROM identity.users
            UNION ALL SELECT id, status, NULL, NULL FROM identity.companies
        """)
        pins = {str(row["id"]): row for row in rows}
        letters = stored.dead_letters(self.database)
        named = self.contradictions().keys() | {str(each["aggregate_id"]) for each in letters}
        return [
            "\n".join([*talent.log, f"{talent.truth}, but PIN has {pins.get(key)}"])
            for key, talent in self.talents.items()
            if key not in named
            and self.wrong(talent, pins.get(key)) - self.excused(talent, pins.get(key))
        ]

    def wrong(self, talent, row):
        truth = talent.truth
        if row is None:
            return set() if truth.status == "Deleted" else set(MATTERS)
        same = {
            "status": STATUSES.get(row["status"], "Active") == truth.status,
            "fields": (row["phone_number"], row["company_id"]) == (truth.phone, truth.company),
        }
        return {matter for matter in MATTERS if not same[matter]}

    def excused(self, talent, row):
        """Return the matters in which the operator has thrown Talent's newest event away."""

        def same(one, other):
            return (one.truth, one.kind) == (other.truth, other.kind)

        truth, matters = talent.truth, set()
        for said in self.given_up[talent.id]:
            if same(said, talent.latest["status"]):
                matters.add("status")
            fields = said.truth.phone, said.truth.company
            if said.kind == "Upserted" and fields == (truth.phone, truth.company):
                matters.add("fields")
        # Only a newer snapshot that plainly says Active or Blocked brings an erased user back.
        newest = talent.latest["fields"]
        is_plain = "?" not in (newest.sent["Payload"]["Status"], newest.sent["Payload"]["Version"])
        is_alive = talent.truth.status != "Deleted" and is_plain
        if talent.id in self.erased and (not is_alive or same(self.erased[talent.id], newest)):
            matters.add("fields")
        if "fields" in matters and (row is None or row["status"] == "Archived"):
            matters.add("status")  # Only a snapshot creates a row, or restores a deleted one.
        return matters


@pytest.fixture
def play(sync, pin, database, setting):
    def run(seed, is_honest):
        setting("RETRY_ATTEMPTS", "0")
        random = Random(seed)
        pin.add_investor(b.PHONE)
        sync.together(b.tenant(), b.tenant(id=b.OTHER_COMPANY))
        talents = [Talent(Random(random.random()), b.PHONE, is_honest) for _ in range(HISTORIES)]
        played = Play(random, sync, database, talents)
        for _ in range(random.randint(4, 14)):
            played.round()
        played.come_to_rest()
        return played

    return run


def shortest(stories):
    return f"{len(stories)} histories, such as:\n" + "\n\n".join(sorted(stories, key=len)[:5])


@pytest.mark.parametrize("seed", SEEDS)
def test_pin_matches_a_misbehaving_talent_or_an_operator_is_told(play, seed):
    played = play(seed, is_honest=False)

    assert played.ever_contradicted
    assert not (stories := played.differences()), shortest(stories)


@pytest.mark.parametrize("seed", SEEDS)
def test_pin_matches_an_honest_talent_and_no_contradiction_opens(play, seed):
    played = play(seed, is_honest=True)

    stories = ["\n".join(played.talents[key].log) for key in played.ever_contradicted]
    assert not (stories := stories + played.differences()), shortest(stories)
