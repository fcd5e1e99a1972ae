"""Talent, an importer, an operator and PIN's own code take turns, and the model allows one result."""

import os
from uuid import UUID

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from admin.actions import planning
from admin.actions.audit import Actor
from admin.actions.resolving import Discard, Replay
from admin.actions.settling import Close
from db.engine import transaction
from db.incidents import Evidence, open_
from tests.support import builders as b
from tests.support import stored
from tests.support.inline import record
from tests.support.reference import ReferenceUser, World, said_by

PICK = st.integers(0, 2)
SNAPSHOT = st.tuples(
    PICK,
    st.integers(0, 3),
    st.sampled_from(["Active"] * 4 + ["Blocked", "Deleted"]),
    st.sampled_from([False] * 4 + [True]),
)
CHANGE = st.one_of(
    SNAPSHOT, SNAPSHOT, st.sampled_from([b.user_blocked, b.user_unblocked, b.user_deleted])
)


class Sync(RuleBasedStateMachine):
    def __init__(self, sync, pin):
        super().__init__()
        self.sync, self.pin = sync, pin
        self.id, self.investor = b.new_id(), b.new_id()
        self.companies = [b.new_id() for _ in range(3)]
        self.numbers = [*(b.new_phone() for _ in range(3)), None]
        self.world = World()
        self.model = ReferenceUser(self.world)
        self.version, self.truth = 0, None  # Talent's own row.
        self.on_kafka, self.delivered = [], []
        pin.add_investor(None, self.investor)
        self.a_company_arrives(0)

    @rule(changes=st.lists(CHANGE, min_size=1, max_size=3), at_once=st.booleans())
    def talent_changes_the_user(self, changes, at_once):
        for change in changes:
            self.version += 1
            self.on_kafka.append(
                self._status(change) if callable(change) else self._snapshot(*change)
            )
        if at_once:
            self.kafka_delivers(len(self.on_kafka))

    def _snapshot(self, company, number, status, malformed):
        fields = {"TenantId": self.companies[company], "PhoneNumber": self.numbers[number]}
        name = b.full_name(last=f"v{self.version}")
        event = b.user(self.version, self.id, Status=status, FullName=name, **fields)
        self.truth = dict(event["Payload"])
        event["Payload"] |= {"Email": 5} if malformed else {}
        return event

    def _status(self, build):
        event = build(self.version, self.id)
        if self.truth:
            status = "Deleted" if self.truth["Status"] == "Deleted" else said_by(event)
            self.truth = self.truth | {"Version": self.version, "Status": status}
        return event

    @precondition(lambda self: self.on_kafka)
    @rule(count=st.integers(1, 3))
    def kafka_delivers(self, count):
        events, self.on_kafka = self.on_kafka[:count], self.on_kafka[count:]
        self.delivered += events
        self.sync.together(*events)
        self.model.receives(*events)

    @precondition(lambda self: self.delivered)
    @rule(back=PICK)
    def talent_sends_an_event_again(self, back):
        event = self.delivered[-1 - back % len(self.delivered)]
        self.sync.together(event)
        self.model.receives(event)

    @rule()
    def an_unreadable_record_comes(self):
        self.sync.together(record(b"{", key=self.id))
        self.model.receives(None)

    @precondition(lambda self: self.truth)
    @rule()
    def an_export_is_imported(self):
        event = b.envelope("UserUpsertedEvent", self.truth)
        event["EventId"] = f"{self.id}/{self.version}"
        self.sync.together(event, source="import")
        self.model.receives(event, imported=True)

    @rule(index=PICK)
    def a_company_arrives(self, index):
        company = self.companies[index]
        self.sync.together(b.tenant(id=company))
        self.world.companies.add(company)
        waiting = [each for each in self.model.letters if each.code == "COMPANY_NOT_FOUND"]
        self.model.retries(
            [each for each in waiting if each.event["Payload"]["TenantId"] == company]
        )

    @initialize(has_signed_in=st.booleans(), in_a_mass_change=st.booleans())
    def begin(self, has_signed_in, in_a_mass_change):
        if has_signed_in:
            self.talent_changes_the_user([(0, 0, "Active", False)], at_once=True)
            self.pin_sets_its_own_status("Active")
        if in_a_mass_change:
            self.a_mass_change_begins_or_is_closed()

    def teardown(self):
        planning.run(Discard(code="HELD"), Actor("tester"), "the next example")
        planning.run(Close(kind="MASS_CHANGE"), Actor("tester"), "the next example")

    @precondition(lambda self: all(each.code != "HELD" for each in self.model.letters))
    @rule()
    def a_mass_change_begins_or_is_closed(self):
        if self.world.mass_change:
            assert planning.run(Close(kind="MASS_CHANGE"), Actor("tester"), "a test").count == 1
            self.model.before_mass_change = None
        else:
            with transaction() as connection:
                open_(connection, [Evidence("MASS_CHANGE", "Others have lost access.")])
        self.world.mass_change = not self.world.mass_change

    @precondition(lambda self: self.model.letters)
    @rule(action=st.sampled_from([Replay, Replay, Discard]), held=st.booleans())
    def an_operator_acts(self, action, held):
        letters = [each for each in self.model.letters if (each.code == "HELD") == held]
        chosen = action(code="HELD") if held else action(aggregate=("User", UUID(self.id)))
        assert planning.run(chosen, Actor("tester"), "a test").count == len(letters)
        self.sync.work()
        (self.model.retries if action is Replay else self.model.discards)(letters)

    @rule(index=st.none() | PICK)
    def the_investor_changes_number(self, index):
        number = None if index is None else self.numbers[index]
        in_use = self.model.row and self.model.row[1] == number and self.model.status != "Archived"
        if number is None or not in_use:
            self.pin.update_user(self.investor, phone_number=number)
            self.world.investors_number = number

    @precondition(lambda self: self.model.row)
    @rule(status=st.sampled_from(["Active", "Active", "Blocked"]))
    def pin_sets_its_own_status(self, status):
        self.model.own_status = status
        if self.model.talents_status != "Active":
            self.pin.update_user(self.id, local_status=status)
        elif status == "Active":
            self.pin.sign_in(self.id)
            self.model.sessions += 1
        else:
            self.pin.update_user(self.id, status=status)
            self.model.sessions = 0

    @precondition(lambda self: self.model.row and self.model.status != "Archived")
    @rule(on_platform=st.booleans())
    def a_person_grants_a_role(self, on_platform):
        role = ("moderator", None) if on_platform else ("foreman", self.companies[0])
        self.pin.grant(role[0], "Platform" if on_platform else "Project", role[1], self.id)
        self.model.roles.append(role)

    @invariant()
    def pin_is_as_the_model_says(self):
        model, pin, row = self.model, self.pin, self.pin.user(self.id)
        company = row.get("company_id") and str(row["company_id"])
        letters = stored.open_entries(pin.db, aggregate_id=self.id)
        assert {
            "row": (company, row["phone_number"], row["last_name"]) if row else None,
            "status": row and (row["status"], row["replica_version"]),
            "roles": pin.roles(self.id),
            "sessions": pin.sessions(self.id).count("Active"),
            "letters": sorted(each["code"].removeprefix("IDENTITY_SYNC_") for each in letters),
            "state": pin.state(self.id).get("status"),
            "tickets": pin.tickets().count((self.id, self.investor, "Open")),
        } == {
            "row": model.row,
            "status": (model.status, model.version) if model.row else {},
            "roles": sorted(model.roles),
            "sessions": model.sessions,
            "letters": sorted(each.code for each in model.letters),
            "state": model.sync_status,
            "tickets": int(model.has_ticket),
        }


def test_any_mix_of_events_imports_operators_and_pins_changes_ends_as_the_model_says(
    sync, pin, setting
):
    setting("RETRY_ATTEMPTS", "0")  # test_promise.py covers waiting.
    setting("MASS_CHANGE_LIMIT", "1000000")  # A rule opens the incident.
    run_state_machine_as_test(
        lambda: Sync(sync, pin),
        settings=settings(
            max_examples=int(os.environ.get("PROMISE_SEEDS", 24)),
            stateful_step_count=30,
            derandomize=True,
            database=None,
            deadline=None,
            suppress_health_check=list(HealthCheck),
        ),
    )
