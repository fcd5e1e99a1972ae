"""Format 3: the inbox becomes a queue and a table of set-aside entries, and sent rows leave the outbox."""

from alembic import op

revision = "0003"
down_revision = "0002"

ORIGIN = "CASE WHEN source IN ('import', 'repair') THEN 'import' ELSE 'kafka' END"
AUTHORITY = """
    CASE source WHEN 'reread' THEN 'reread' WHEN 'accept' THEN 'accepted'
        WHEN 'repair' THEN 'correction' WHEN 'replay' THEN 'correction' ELSE 'ordinary' END
"""
# Format 2 kept Kafka's timestamp only inside the record. The time of arrival stands in for it.
TIMESTAMP = "(extract(epoch FROM received_at) * 1000)::bigint"
JUDGED_COLUMNS = """
    id bigint NOT NULL,
    version bigint,
    timestamp bigint NOT NULL DEFAULT 0,
    received_at timestamptz NOT NULL,
    dead_at timestamptz,
    aggregate_id uuid NOT NULL,
    key uuid NOT NULL,
    repeat boolean NOT NULL DEFAULT false,
    aggregate_type text NOT NULL,
    origin text NOT NULL,
    authority text NOT NULL,
    position text NOT NULL,
    state text NOT NULL,
    code text,
    error text,
    changes json,
    event json,
    record bytea
"""


def judged_values(is_created: str) -> str:
    """Return SQL for an entry's columns. Format 2 named no effects, so they are worked out from the rest."""
    status = f"({is_created} OR changes->'fields' ? 'status')"
    effects = f"""array_remove(ARRAY[
        CASE WHEN {is_created} THEN 'created' END,
        CASE WHEN {status} AND event->>'status' = 'Deleted' THEN 'deleted' WHEN {status} AND event->>'status' = 'Blocked' THEN 'blocked'
            WHEN {status} AND event->>'kind' = 'Unblocked' THEN 'unblocked' END,
        CASE WHEN changes->'fields' ? 'company_id' THEN 'moved' END,
        CASE WHEN changes->'fields' ? 'phone_number' AND event IS NOT NULL THEN
            CASE WHEN state = 'applied' AND event->'user'->>'phone_number' IS NOT NULL THEN 'phone_changed' ELSE 'phone_lost' END END,
        CASE WHEN changes->'granted'->0 IS NOT NULL THEN 'roles_granted' END,
        CASE WHEN changes->'revoked'->0 IS NOT NULL THEN 'roles_revoked' END
    ], NULL)"""
    changes = f"""CASE WHEN changes IS NOT NULL OR {is_created} THEN json_strip_nulls(json_build_object(
        'effects', nullif({effects}, '{{}}'), 'fields', changes->'fields', 'granted', changes->'granted', 'revoked', changes->'revoked'
    )) END"""
    return f"""
        id, CASE WHEN event IS NOT NULL THEN coalesce((event->>'version')::bigint, -1) END, {TIMESTAMP},
        received_at, dead_at, aggregate_id, key, repeat, aggregate_type, {ORIGIN}, {AUTHORITY}, position,
        state, code, error, {changes}, event, record
    """


IS_NEW = "state = 'pending'"


def upgrade() -> None:
    connection = op.get_bind()
    connection.exec_driver_sql(OPS)
    # A database that only news uses has none of the other tables.
    if connection.exec_driver_sql("SELECT to_regclass('sync.inbox')").scalar():
        if connection.exec_driver_sql(MAY_HAVE_ADOPTED).scalar():
            connection.exec_driver_sql(ADOPTED)
        for step in (QUEUE, SET_ASIDE, HISTORY, JOURNAL, AGGREGATES, OUTBOX, SIGN_IN):
            connection.exec_driver_sql(step)


# `migrate` adds this column ahead of an upgrade from format 2, which was the first to adopt rows.
MAY_HAVE_ADOPTED = """
SELECT count(*) FROM pg_attribute WHERE attrelid = 'identity.users'::regclass AND attname = 'blocked_at_adoption'
"""
# Format 2 took every adopted block for both sides'. Such a block can be told from one of PIN's own only
# while no newer event has applied, and PIN's functions have published nothing for the row.
ADOPTED = """
CREATE TEMPORARY TABLE assumed ON COMMIT DROP AS
SELECT id FROM sync.aggregates WHERE event_id IS NULL AND blocked AND block_version <= version
EXCEPT SELECT key FROM identity.outbox WHERE event_type IN ('CompanyUpsertedKafkaEvent', 'UserUpsertedKafkaEvent')
    AND key IN (SELECT id FROM sync.aggregates WHERE event_id IS NULL)
GROUP BY key HAVING count(*) > (SELECT count(*) FROM sync.history WHERE aggregate_id = outbox.key AND state = 'applied');
UPDATE identity.companies SET local_status = 'Active'
WHERE id IN (TABLE assumed) AND (local_status, suspension_reason) = ('Suspended', 'TalentBlocked');
UPDATE identity.companies SET blocked_at_adoption = true WHERE id IN (TABLE assumed) AND local_status IN ('Suspended', 'Archived');
UPDATE identity.users SET blocked_at_adoption = true WHERE id IN (TABLE assumed) AND local_status IN ('Blocked', 'Archived');
"""

OPS = """
ALTER TABLE ops.positions ADD leader_epoch integer NOT NULL DEFAULT '-1', ADD mark text;
ALTER TABLE ops.heartbeats ADD unread_partitions integer, ADD queues text[];
ALTER TABLE ops.recovery ADD offsets json;
ALTER TABLE ops.incidents ADD announced boolean NOT NULL DEFAULT true;
ALTER TABLE ops.incidents ALTER announced SET DEFAULT false;
CREATE INDEX ix_incidents_unannounced ON ops.incidents (id) WHERE NOT announced;
"""

SIGN_IN = """
ALTER TABLE sync.audit ADD subject text;
ALTER TABLE sync.console_sessions ADD renew_at timestamptz;
"""

QUEUE = f"""
LOCK sync.inbox, sync.history, sync.aggregates, identity.outbox;
DROP FUNCTION IF EXISTS sync.write_quietly(text, json);
CREATE TABLE sync.queue (
    id bigint GENERATED BY DEFAULT AS IDENTITY,
    received_at timestamptz NOT NULL DEFAULT now(),
    due_at timestamptz NOT NULL DEFAULT now(),
    aggregate_id uuid NOT NULL,
    key uuid NOT NULL,
    urgent boolean NOT NULL,
    aggregate_type text NOT NULL,
    entry bytea NOT NULL,
    record bytea NOT NULL,
    CONSTRAINT pk_queue PRIMARY KEY (aggregate_id, id)
);
SELECT setval('sync.queue_id_seq', nextval('sync.inbox_id_seq'));
INSERT INTO sync.queue
SELECT id, received_at, coalesce(due_at, now()), aggregate_id, key, urgent, aggregate_type, convert_to(json_build_object(
    'event', event, 'key', key, 'position', position, 'timestamp', {TIMESTAMP}, 'origin', {ORIGIN}, 'authority', {AUTHORITY},
    'repeat', repeat, 'reuses_id', reuses_id
)::text, 'UTF8'), record
FROM sync.inbox WHERE {IS_NEW} ORDER BY id;
CREATE INDEX ix_queue_urgent ON sync.queue (id) WHERE urgent;
CREATE INDEX ix_queue_background ON sync.queue (id) WHERE NOT urgent;
CREATE TABLE sync.floors (
    name text CONSTRAINT pk_floors PRIMARY KEY,
    floor bigint NOT NULL,
    candidate bigint NOT NULL,
    writers text[] NOT NULL,
    checked_at timestamptz NOT NULL DEFAULT now()
);
"""

SET_ASIDE = f"""
CREATE TABLE sync.set_aside (
    {JUDGED_COLUMNS},
    reuses_id boolean NOT NULL DEFAULT false,
    blocks boolean NOT NULL DEFAULT false,
    approved boolean NOT NULL DEFAULT false,
    first_id bigint NOT NULL DEFAULT 0,
    attempts integer NOT NULL DEFAULT 0,
    rank smallint NOT NULL,
    waits_for text,
    holder_id uuid,
    replayed_at timestamptz,
    due_at timestamptz,
    CONSTRAINT pk_set_aside PRIMARY KEY (id)
);
INSERT INTO sync.set_aside
SELECT {judged_values("false")}, reuses_id, code IS NOT DISTINCT FROM 'IDENTITY_SYNC_HELD' AND event->>'status' IS NOT DISTINCT FROM 'Deleted',
    code IS NOT DISTINCT FROM 'IDENTITY_SYNC_HELD' AND state = 'replayed', 0, attempts,
    (event->>'kind' IN ('Upserted', 'Blocked', 'Unblocked', 'Deleted'))::int + (code IS NOT DISTINCT FROM 'IDENTITY_SYNC_HELD')::int,
    waits_for, holder_id, replayed_at, due_at
FROM sync.inbox WHERE NOT ({IS_NEW}) ORDER BY id;
DROP TABLE sync.inbox;
CREATE INDEX ix_set_aside_key ON sync.set_aside (aggregate_id, key);
CREATE INDEX ix_set_aside_scheduled ON sync.set_aside (aggregate_id, rank DESC, id) WHERE due_at IS NOT NULL;
CREATE INDEX ix_set_aside_unscheduled ON sync.set_aside (aggregate_id, rank, id) WHERE due_at IS NULL;
CREATE INDEX ix_set_aside_due_at ON sync.set_aside (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX ix_set_aside_waits_for ON sync.set_aside (waits_for) WHERE waits_for IS NOT NULL;
CREATE INDEX ix_set_aside_holder_id ON sync.set_aside (holder_id) WHERE holder_id IS NOT NULL;
CREATE INDEX ix_set_aside_dead ON sync.set_aside (id) WHERE state = 'dead';
CREATE INDEX ix_set_aside_status_unknown ON sync.set_aside (dead_at) WHERE dead_at IS NOT NULL AND event->>'status' IS NULL;
CREATE INDEX ix_set_aside_undecoded ON sync.set_aside (id) WHERE event->'flaw'->>'needs_schema' IS NOT NULL;
CREATE INDEX ix_set_aside_event_id ON sync.set_aside ((event->>'id'));
CREATE INDEX ix_set_aside_company_id ON sync.set_aside ((event->'user'->>'company_id'));
CREATE INDEX ix_set_aside_search ON sync.set_aside USING gin ((ARRAY[hashtext(event->>'id'), hashtext(event->>'correlation_id'), hashtext(event->'user'->>'phone_number'), hashtext(lower(event->'user'->>'email'))]));
"""

HISTORY = f"""
ALTER TABLE sync.history RENAME TO old_history;
CREATE TABLE sync.history (
    {JUDGED_COLUMNS},
    action text,
    reason text,
    correlation_id text,
    finished_at timestamptz NOT NULL DEFAULT now(),
    event_id uuid,
    occurred_at timestamptz
);
INSERT INTO sync.history
SELECT {judged_values("action = 'created'")}, action, reason, event->>'correlation_id', finished_at FROM sync.old_history;
CREATE TEMPORARY TABLE kept ON COMMIT DROP AS SELECT id, aggregate_id, aggregate_type, event FROM sync.old_history WHERE kept;
CREATE INDEX ON kept (aggregate_id);
DROP TABLE sync.old_history;
CREATE INDEX ix_history_key ON sync.history (aggregate_id, key);
CREATE INDEX ix_history_finished_at ON sync.history (finished_at) WHERE event IS NOT NULL;
CREATE INDEX ix_history_forgettable ON sync.history (finished_at) WHERE event IS NULL AND dead_at IS NULL AND NOT repeat AND coalesce(reason, '') NOT IN ('superseded', 'tombstone');
CREATE INDEX ix_history_handled ON sync.history (id) WHERE code IS NOT NULL OR authority IN ('correction', 'accepted');
CREATE INDEX ix_history_event_id ON sync.history (uuid_hash(key));
CREATE INDEX ix_history_correlation_id ON sync.history (hashtext(correlation_id)) WHERE correlation_id IS NOT NULL;
"""

JOURNAL = """
CREATE INDEX ix_history_notable ON sync.history ((changes->>'effects'), finished_at) WHERE strpos(CAST(changes AS text), '"effects"') > 0 AND strpos(CAST(changes AS text), '"effects":["created"]') = 0 AND strpos(CAST(changes AS text), '"effects":["created","roles_granted"]') = 0;
CREATE INDEX ix_history_search ON sync.history USING gin ((ARRAY[hashtext(event->>'id'), hashtext(event->>'correlation_id'), hashtext(event->'user'->>'phone_number'), hashtext(lower(event->'user'->>'email'))]))
    WHERE code IS NOT NULL AND state <> 'applied' AND event IS NOT NULL;
CREATE TABLE sync.journal (
    id bigint GENERATED BY DEFAULT AS IDENTITY CONSTRAINT pk_journal PRIMARY KEY,
    at timestamptz NOT NULL DEFAULT now(),
    aggregate_type text NOT NULL,
    aggregate_id uuid NOT NULL,
    changes json NOT NULL,
    actor text,
    action text,
    entry_id bigint,
    event_id uuid,
    occurred_at timestamptz,
    position text,
    handed_back boolean
);
INSERT INTO sync.journal (at, aggregate_type, aggregate_id, changes, entry_id, event_id, occurred_at, position, handed_back)
SELECT at, aggregate_type, aggregate_id, changes, id, (event->>'id')::uuid, (event->>'occurred_at')::timestamptz, position, state = 'applied' FROM (
    SELECT CASE state WHEN 'applied' THEN finished_at ELSE received_at END AS at, aggregate_type, aggregate_id, changes, id, event, position, state
    FROM sync.history WHERE NOT (state = 'applied' AND code IS NULL AND NOT repeat)
    UNION ALL SELECT received_at, aggregate_type, aggregate_id, changes, id, event, position, state FROM sync.set_aside
) entries WHERE changes::text <> '{}';
CREATE INDEX ix_journal_at ON sync.journal (at);
CREATE INDEX ix_journal_effects ON sync.journal ((changes->>'effects'), at);
CREATE INDEX ix_journal_aggregate_id ON sync.journal (aggregate_id);
CREATE TABLE sync.former_contacts (
    id bigint GENERATED BY DEFAULT AS IDENTITY CONSTRAINT pk_former_contacts PRIMARY KEY,
    at timestamptz NOT NULL DEFAULT now(),
    user_id uuid NOT NULL,
    contact text NOT NULL
);
INSERT INTO sync.former_contacts (at, user_id, contact)
SELECT max(finished_at), users.id, contact FROM sync.history JOIN identity.users ON users.id = aggregate_id,
    unnest(ARRAY[event->'user'->>'phone_number', lower(event->'user'->>'email')]) contact
WHERE history.state = 'applied' AND contact NOT IN (coalesce(users.phone_number, ''), lower(coalesce(users.email, ''))) GROUP BY 2, 3;
CREATE INDEX ix_former_contacts_at ON sync.former_contacts (at);
CREATE INDEX ix_former_contacts_user_id ON sync.former_contacts (user_id);
CREATE INDEX ix_former_contacts_contact ON sync.former_contacts (hashtext(contact));
CREATE TABLE sync.plans (id uuid CONSTRAINT pk_plans PRIMARY KEY, at timestamptz NOT NULL DEFAULT now(), plan bytea NOT NULL);
CREATE INDEX ix_plans_at ON sync.plans (at);
"""


def heard(matter: str, condition: str, version: str) -> str:
    """Return SQL for a `Heard`. An open contradiction's word is the last event that format 2 kept for it."""
    status = "CASE WHEN deletion >= greatest(snapshot, 0) THEN 'Deleted' WHEN blocked THEN 'Blocked' ELSE 'Active' END"
    milliseconds = "coalesce((extract(epoch FROM {}) * 1000)::bigint, 0)".format
    return f"""coalesce((
        SELECT json_build_array(id, event->'version', 0, event->'status', '{matter}', '{matter}', 'kafka', '', 0, event)
        FROM kept WHERE contradicted IS NOT NULL AND (aggregate_id, aggregate_type) = (old.id, old.type) AND {condition}
        ORDER BY id DESC LIMIT 1
    ), CASE WHEN {version} > kafka_version
        THEN json_build_array(0, {version}, {milliseconds("now()")}, {status}, '{matter}', '{matter}', 'import')
        ELSE json_build_array(0, {version}, {milliseconds("kafka_time")}, NULL, '{matter}')
    END)"""


AGGREGATES = f"""
ALTER TABLE sync.aggregates RENAME TO old_aggregates;
CREATE TABLE sync.aggregates (
    id uuid NOT NULL,
    type text NOT NULL,
    awaiting boolean NOT NULL DEFAULT false,
    restricted boolean NOT NULL DEFAULT false,
    disputed_at timestamptz,
    state json NOT NULL
);
INSERT INTO sync.aggregates
SELECT id, type, awaiting, blocked OR held OR deletion >= greatest(snapshot, 0), NULL, json_strip_nulls(json_build_object(
    'snapshot', snapshot, 'block_version', block_version, 'blocked', nullif(blocked, false), 'deletion', nullif(deletion, -1),
    'version', version, 'event_id', event_id, 'occurred_at', occurred_at, 'left_archived', nullif(left_archived, false),
    'restored_to', restored_to, 'size', nullif(greatest(size, (
        SELECT max(octet_length(record)) FROM sync.set_aside WHERE aggregate_id = old.id
    )), 2048),
    'held', nullif(held, false), 'erased', erased,
    'has_set_aside', (SELECT true FROM sync.set_aside WHERE (aggregate_id, aggregate_type) = (old.id, old.type) LIMIT 1),
    'heard', json_build_array(
        {heard("d", "event->>'status' IS NOT NULL AND event->>'kind' IN ('Upserted', 'Deleted')", "greatest(snapshot, deletion)")},
        {heard("b", "event->>'status' IS NOT NULL", "version")},
        {heard("f", "event->'user' IS NOT NULL", "snapshot")}
    ),
    'disputed', CASE WHEN contradicted IS NOT NULL THEN json_build_array('status') END,
    'contradicted', nullif(contradicted IS NOT NULL, false), 'abandoned', CASE WHEN rewound THEN version END,
    'adopted', nullif(event_id IS NULL AND version >= 0, false)
)) FROM sync.old_aggregates old;
DROP TABLE sync.old_aggregates;
ALTER TABLE sync.aggregates ADD CONSTRAINT pk_aggregates PRIMARY KEY (id, type);
CREATE INDEX ix_aggregates_awaiting ON sync.aggregates (id) WHERE awaiting;
CREATE INDEX ix_aggregates_disputed ON sync.aggregates (disputed_at) WHERE disputed_at IS NOT NULL;

ALTER TABLE sync.losses ADD first_at timestamptz NOT NULL DEFAULT now(), ADD effects text[] NOT NULL DEFAULT '{{}}',
    ADD status text NOT NULL DEFAULT 'Active', ADD company_id uuid, ADD phone_number text;
UPDATE sync.losses SET first_at = at,
    (company_id, phone_number) = (SELECT company_id, phone_number FROM identity.users WHERE id = losses.id);
"""

OUTBOX = """
CREATE TABLE sync.published (
    id bigint GENERATED BY DEFAULT AS IDENTITY CONSTRAINT pk_published PRIMARY KEY,
    at timestamptz NOT NULL DEFAULT now(),
    event_ids uuid[] NOT NULL,
    keys uuid[] NOT NULL
);
WITH sent AS (DELETE FROM identity.outbox WHERE sent_at IS NOT NULL RETURNING id, sent_at, event_id, key)
INSERT INTO sync.published (at, event_ids, keys)
SELECT sent_at, array_agg(event_id), array_agg(key) FROM sent GROUP BY sent_at, id / 2000 ORDER BY sent_at;
CREATE INDEX ix_published_at ON sync.published (at);
ALTER TABLE identity.outbox DROP sent_at, ADD own_status text;
CREATE TABLE sync.lost_messages (
    key uuid CONSTRAINT pk_lost_messages PRIMARY KEY,
    aggregate_type text NOT NULL,
    version bigint NOT NULL,
    status text NOT NULL,
    own_status text,
    is_erasure boolean NOT NULL
);
CREATE INDEX ix_outbox_parked ON identity.outbox (parked_at) WHERE parked_at IS NOT NULL;
-- A recovery that was under way counted its place in the outbox, so it starts again.
UPDATE ops.recovery SET step = 'bridge';
"""
