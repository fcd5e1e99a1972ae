"""What other PIN code does to the shared tables, and what a test reads back from them."""

from tests.support import stored
from tests.support.builders import COMPANY, INVESTOR, PHONE, USER, new_id


class Pin:
    def __init__(self, db):
        self.db = db

    def add_investor(self, phone=PHONE, id=INVESTOR):
        self.db.run(
            "INSERT INTO identity.users (id, type, status, first_name, last_name, phone_number) "
            "VALUES (:id, 'Investor', 'Active', 'Пример', 'Примеров', :phone)",
            id=id,
            phone=phone,
        )

    def add_company(self, id, slug="own"):
        self.db.run(
            "INSERT INTO identity.companies (id, type, name, slug, status) "
            "VALUES (:id, 'Agency', 'Own', :slug, 'Active')",
            id=id,
            slug=slug,
        )

    def sign_in(self, id=USER):
        self.update_user(id, status="Active")
        self.db.run(
            "INSERT INTO identity.refresh_sessions (id, user_id, status) VALUES (:new, :id, 'Active')",
            new=new_id(),
            id=id,
        )

    def grant(self, role, scope_type, scope_id=None, id=USER):
        self.db.run(
            "INSERT INTO identity.role_assignments (id, user_id, role, scope_type, scope_id) "
            "VALUES (:new, :id, :role, :scope_type, :scope_id)",
            new=new_id(),
            id=id,
            role=role,
            scope_type=scope_type,
            scope_id=scope_id,
        )

    def set_user_status(self, id, status):
        """Change the status through the sync's SQL function, and return the status that results."""
        return self.db.value("SELECT identity.set_user_status(:id, :status)", id=id, status=status)

    def update_user(self, id=USER, **columns):
        self._update("users", id, columns)

    def update_company(self, id=COMPANY, **columns):
        self._update("companies", id, columns)

    def _update(self, table, id, columns):
        changes = ", ".join(f"{name} = :{name}" for name in columns)
        assert self.db.run(
            f"UPDATE identity.{table} SET {changes} WHERE id = :id", id=id, **columns
        )

    def user(self, id=USER):
        """Return the row, or an empty one, so that a test can wait for a column's value."""
        return self.db.one("SELECT * FROM identity.users WHERE id = :id", id=id) or {}

    def count_users(self, condition="true", **params):
        return self.db.value(f"SELECT count(*) FROM identity.users WHERE {condition}", **params)

    def author(self, id=USER):
        """Return the user's replica in news, or an empty row."""
        return self.db.one("SELECT * FROM news.author_replicas WHERE id = :id", id=id) or {}

    def company(self, id=COMPANY):
        return self.db.one("SELECT * FROM identity.companies WHERE id = :id", id=id) or {}

    def state(self, id=USER):
        query = "SELECT * FROM identity.talent_sync_states WHERE external_id = :id"
        return self.db.one(query, id=id) or {}

    def roles(self, id=USER):
        """Return the user's live roles, as (role, scope id)."""
        rows = self.db.rows(
            "SELECT role, scope_id::text FROM identity.role_assignments "
            "WHERE user_id = :id AND revoked_at IS NULL ORDER BY 1, 2",
            id=id,
        )
        return [(row["role"], row["scope_id"]) for row in rows]

    def sessions(self, id=USER):
        query = "SELECT status FROM identity.refresh_sessions WHERE user_id = :id ORDER BY 1"
        return [row["status"] for row in self.db.rows(query, id=id)]

    def tickets(self):
        """Return the care tickets, as (user, holder, status)."""
        rows = self.db.rows(
            "SELECT user_id::text, holder_user_id::text, status FROM identity.care_tickets "
            "ORDER BY created_at"
        )
        return [tuple(row.values()) for row in rows]

    def letters(self):
        return stored.dead_letters(self.db)

    def letter_codes(self):
        return [letter["code"].removeprefix("IDENTITY_SYNC_") for letter in self.letters()]

    def incidents(self):
        return stored.open_incidents(self.db)

    def incident_kinds(self):
        return [each["kind"] for each in self.incidents()]

    def history(self, id=USER):
        """Return what became of each record: its reason if it has one, or else its state."""
        return [row["reason"] or row["state"] for row in stored.entries(self.db, aggregate_id=id)]

    def outbox(self, id=USER):
        return stored.written_messages(self.db, key=id)

    def counter(self, name):
        return stored.counter(self.db, name)

    def quiet(self):
        """Return whether nothing is pending, due or unsent. Dead letters and later retries may remain."""
        return not stored.has_work_in_flight(self.db)
