"""PIN as an older sync has left it, in the tables of examples/pin-tables.sql, and Talent a little later."""

import json
import re

from tests.support import builders as b
from tests.support.released import ROOT

PAGE = (ROOT / "docs/going-live.md").read_text("utf-8")
SQL = re.findall(r"```sql\n(.*?)```", PAGE, re.DOTALL)
SETTINGS = dict(re.findall(r"export TALENT_SYNC_(\w+)='(.*?)'", PAGE, re.DOTALL))

SAME, RENAMED, BLOCKED, DELETED, MOVED, PHONELESS, WAS_BLOCKED, NEW = (
    f"a0000000-0000-4000-8000-{number:012}" for number in range(1, 9)
)
TALENTS_VERSION, OUTGOING_VERSION = 5, 12


def page_sql(mentioning):
    [block] = [each for each in SQL if mentioning in each]
    return block


def phone_of(id):
    return f"+7916000{id[-4:]}"


def create(db):
    db.run((ROOT / "examples/pin-tables.sql").read_text("utf-8"))
    db.run("INSERT INTO identity.roles VALUES (gen_random_uuid(), 'developer-manager')")
    add_company(db, b.COMPANY)
    add_company(db, b.OTHER_COMPANY, "Suspended", "TalentBlocked")
    for id in (SAME, RENAMED, BLOCKED, DELETED, MOVED, PHONELESS):
        add_user(db, id)
    add_user(db, WAS_BLOCKED, "Blocked")
    add_user(db, b.INVESTOR, phone=b.OTHER_PHONE, company=None)


def add_company(db, id, status="Active", reason=None):
    tenant = b.tenant()["Payload"]
    db.run(
        """
        INSERT INTO identity.companies VALUES (:id, 'Developer', :name, :id, :status, :reason, :id, NULL,
            :LegalName, :Inn, :Kpp, :Ogrn, :LegalAddress, 'PIN wrote this', '{"theme": "dark"}',
            'TalentIdentity', :talents, now(), :ours, gen_random_uuid(), '2020-01-01', '2020-01-01')
        """,
        **{"id": id, "status": status, "reason": reason, "name": tenant["Name"]},
        **{"talents": TALENTS_VERSION, "ours": OUTGOING_VERSION, **tenant["Requisites"]},
    )


def add_user(db, id, status="Active", phone=None, company=b.COMPANY):
    """Add a manager with a role and a session, or with no company one of PIN's investors."""
    db.run(
        """
        INSERT INTO identity.users VALUES (:id, :type, :status, :FirstName, :LastName, :MiddleName, :phone,
            :email, now(), :talent_id, :company, :by, :by, :source, 'a hash', NULL, true, :talents, :ours,
            gen_random_uuid(), '2020-01-01', '2020-01-01');
        INSERT INTO identity.refresh_sessions
        SELECT gen_random_uuid(), :id, 'a hash', 'Active', '2100-01-01', NULL, now() WHERE :status = 'Active';
        INSERT INTO identity.role_assignments
        SELECT gen_random_uuid(), :id, id, 'Organization', :company, 'Active', NULL, now() FROM identity.roles
        WHERE :company IS NOT NULL;
        INSERT INTO identity.talent_sync_states
        SELECT gen_random_uuid(), 'User', :id, :id, :talents, gen_random_uuid(), now(), 'Synced', NULL,
            now(), now() WHERE :company IS NOT NULL;
        INSERT INTO news.author_replicas
        VALUES (:id, 'As it was', :type, :company, NULL, :status, :ours, now(), now())
        """,
        **{"id": id, "status": status, "phone": phone or phone_of(id), "company": company},
        **{"email": b.user()["Payload"]["Email"], "ours": OUTGOING_VERSION, **b.full_name()},
        type="DeveloperManager" if company else "Investor",
        by="TalentSync" if company else "Self",
        source="TalentIdentity" if company else "None",
        talent_id=company and id,
        talents=company and TALENTS_VERSION,
    )


def user(id, version=TALENTS_VERSION + 1, **fields):
    return b.user(version, id, **{"PhoneNumber": phone_of(id)} | fields)


def talent_now():
    return [
        b.tenant(TALENTS_VERSION),
        b.tenant(TALENTS_VERSION + 1, b.OTHER_COMPANY),
        user(SAME, TALENTS_VERSION),
        user(RENAMED, FullName=b.full_name(last="Новая")),
        user(BLOCKED, Status="Blocked"),
        user(DELETED, Status="Deleted"),
        user(MOVED, TenantId=b.OTHER_COMPANY),
        user(PHONELESS, PhoneNumber=None),
        user(WAS_BLOCKED, TALENTS_VERSION),
        user(NEW, 1),
    ]


def write_export(path, events):
    path.write_text("".join(json.dumps(each["Payload"]) + "\n" for each in events))
    return path
