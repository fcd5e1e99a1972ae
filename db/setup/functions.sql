-- The functions for other PIN code, for the triggers and for the sync. Every `migrate` replaces them.

-- PostgreSQL logs a row that breaks a constraint, personal data and all, unless a function catches it.
CREATE OR REPLACE FUNCTION sync.write_quietly(
    statement text, given text[], OUT written bigint, OUT code text, OUT subject text, OUT context text
) LANGUAGE plpgsql AS $$
DECLARE
    of_column text;
BEGIN
    EXECUTE statement USING given;
    GET DIAGNOSTICS written = ROW_COUNT;
EXCEPTION WHEN integrity_constraint_violation THEN
    GET STACKED DIAGNOSTICS code = RETURNED_SQLSTATE, subject = CONSTRAINT_NAME, of_column = COLUMN_NAME,
        context = PG_EXCEPTION_CONTEXT;
    subject := coalesce(nullif(subject, ''), of_column);
END $$;

-- Returns the highest id that a sequence has given out. Inserting takes no privilege on the sequence,
-- and so this must take none either.
CREATE OR REPLACE FUNCTION sync.last_id(ids regclass) RETURNS bigint
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog AS 'SELECT coalesce(pg_sequence_last_value(ids), 0)';

-- The stricter of PIN's own status and Talent's. `restrict` in domain/status.py is the same rule.
CREATE OR REPLACE FUNCTION identity.stricter_status(own text, talent text, blocked text)
RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE
        WHEN talent IS NULL THEN own
        WHEN talent = 'Deleted' OR own = 'Archived' THEN 'Archived'
        ELSE blocked
    END
$$;

-- `own_status` in domain/outgoing.py is the same rule.
CREATE OR REPLACE FUNCTION identity.own_status(entity anyelement) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT coalesce(entity.local_status, entity.status)::text
    WHERE entity.status IN ('Blocked', 'Suspended', 'Archived')
$$;

CREATE OR REPLACE FUNCTION identity.announce_user(id uuid, blocked boolean, with_roles boolean)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    u identity.users;
BEGIN
    UPDATE identity.users SET version = version + 1 + blocked::int
    WHERE users.id = announce_user.id RETURNING * INTO u;
    IF NOT FOUND THEN
        RAISE no_data_found USING MESSAGE = format('no user has the id %s', id);
    END IF;
    -- The block goes first, so that a compacted topic always keeps a full snapshot.
    IF blocked THEN
        INSERT INTO identity.outbox (event_type, key, own_status, payload)
        VALUES ('UserBlockedKafkaEvent', u.id, identity.own_status(u), json_build_object(
            'UserId', u.id, 'Version', u.version - 1
        ));
    END IF;
    INSERT INTO identity.outbox (event_type, key, own_status, payload)
    VALUES ('UserUpsertedKafkaEvent', u.id, identity.own_status(u), json_build_object(
        'UserId', u.id, 'CompanyId', u.company_id, 'Type', u.type, 'Status', u.status,
        'Name', json_build_object('FirstName', u.first_name, 'LastName', u.last_name, 'MiddleName', u.middle_name),
        'PhoneNumber', u.phone_number, 'Email', u.email, 'Version', u.version
    ));
    IF with_roles THEN
        INSERT INTO identity.outbox (event_type, key, payload)
        SELECT 'UserAccessChangedKafkaEvent', u.id, json_build_object('UserId', u.id, 'Roles', coalesce(json_agg(
            json_build_object('Role', role, 'ScopeType', scope_type, 'ScopeId', scope_id)
            ORDER BY role COLLATE "C", scope_type COLLATE "C", scope_id NULLS FIRST
        ), '[]'), 'Version', u.version)
        FROM identity.role_assignments WHERE user_id = u.id AND revoked_at IS NULL;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION identity.announce_company(id uuid, suspended boolean)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    c identity.companies;
BEGIN
    UPDATE identity.companies SET version = version + 1 + suspended::int
    WHERE companies.id = announce_company.id RETURNING * INTO c;
    IF NOT FOUND THEN
        RAISE no_data_found USING MESSAGE = format('no company has the id %s', id);
    END IF;
    IF suspended THEN
        INSERT INTO identity.outbox (event_type, key, own_status, payload)
        VALUES ('CompanySuspendedKafkaEvent', c.id, identity.own_status(c), json_build_object(
            'CompanyId', c.id, 'Reason', c.suspension_reason, 'Version', c.version - 1
        ));
    END IF;
    INSERT INTO identity.outbox (event_type, key, own_status, payload)
    VALUES ('CompanyUpsertedKafkaEvent', c.id, identity.own_status(c), json_build_object(
        'CompanyId', c.id, 'Name', c.name, 'Slug', c.slug, 'Type', c.type, 'Status', c.status,
        'LogoFileId', c.logo_file_id, 'Version', c.version
    ));
END $$;

CREATE OR REPLACE FUNCTION identity.publish_user(id uuid)
RETURNS void LANGUAGE sql AS 'SELECT identity.announce_user(id, false, true)';

CREATE OR REPLACE FUNCTION identity.publish_company(id uuid)
RETURNS void LANGUAGE sql AS 'SELECT identity.announce_company(id, false)';

CREATE OR REPLACE FUNCTION identity.set_user_status(id uuid, status text)
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    own ALIAS FOR $2;
    before identity.users;
    result text;
    lost_roles boolean := false;
BEGIN
    IF own IS NULL OR own NOT IN ('Invited', 'Active', 'Blocked', 'Archived') THEN
        RAISE invalid_parameter_value USING MESSAGE = 'a user''s status is Invited, Active, Blocked or Archived';
    END IF;
    -- The full lock keeps a new session or role from slipping in before the commit.
    SELECT * INTO before FROM identity.users WHERE users.id = $1 FOR UPDATE;
    result := identity.stricter_status(own, before.talent_status, 'Blocked');
    UPDATE identity.users SET status = result, local_status = CASE WHEN talent_status IS NOT NULL THEN own END
    WHERE users.id = $1;
    IF result IN ('Blocked', 'Archived') THEN
        UPDATE identity.refresh_sessions SET status = 'Revoked', revoked_at = now()
        WHERE user_id = $1 AND refresh_sessions.status = 'Active';
    END IF;
    IF own = 'Archived' THEN
        UPDATE identity.role_assignments SET revoked_at = now() WHERE user_id = $1 AND revoked_at IS NULL;
        lost_roles := FOUND;
    END IF;
    PERFORM identity.announce_user($1, result = 'Blocked' AND before.status IS DISTINCT FROM result, lost_roles);
    RETURN result;
END $$;

CREATE OR REPLACE FUNCTION identity.set_company_status(id uuid, status text, reason text DEFAULT NULL)
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    own ALIAS FOR $2;
    before identity.companies;
    result text;
BEGIN
    IF own IS NULL OR own NOT IN ('Pending', 'Active', 'Suspended', 'Archived') THEN
        RAISE invalid_parameter_value USING MESSAGE = 'a company''s status is Pending, Active, Suspended or Archived';
    END IF;
    SELECT * INTO before FROM identity.companies WHERE companies.id = $1 FOR NO KEY UPDATE;
    result := identity.stricter_status(own, before.talent_status, 'Suspended');
    UPDATE identity.companies SET
        status = result,
        local_status = CASE WHEN talent_status IS NOT NULL THEN own END,
        suspension_reason = coalesce(
            CASE WHEN own IN ('Suspended', 'Archived') THEN coalesce($3, nullif(suspension_reason, 'TalentBlocked')) END,
            CASE WHEN result = 'Suspended' AND talent_status = 'Blocked' THEN 'TalentBlocked' END
        )
    WHERE companies.id = $1;
    PERFORM identity.announce_company($1, result = 'Suspended' AND before.status IS DISTINCT FROM result);
    RETURN result;
END $$;

-- Triggers, and not constraints: a row that was stored before them stays updatable, and the error
-- quotes no row.
CREATE OR REPLACE FUNCTION identity.refuse_write() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE check_violation USING MESSAGE = format(TG_ARGV[0], NEW.id), CONSTRAINT = TG_NAME;
END $$;

-- These take whole rows, since PostgreSQL will not widen a column that a trigger's condition names.
CREATE OR REPLACE FUNCTION identity.lifts_restriction(was anyelement, becomes anyelement, blocked text)
RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT becomes.status <> was.status
        AND becomes.status <> identity.stricter_status(becomes.status, becomes.talent_status, blocked)
$$;

-- Takes a plain UPDATE that sets a restricted status, and changes nothing else but stamps, as PIN's own
-- block. While Talent restricts the row too, that UPDATE changes no value, so only its text tells it from
-- one that merely touches the row. A trigger on `UPDATE OF status` would keep PIN from widening the column.
CREATE OR REPLACE FUNCTION identity.note_own_block() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    may_change text[] := '{status, suspension_reason, version, updated_at, concurrency_stamp}';
    assigns text := $pattern$\mSET\M((?!\mWHERE\M).)*\m%s\M$pattern$;
    statement text;
BEGIN
    IF NEW.status NOT IN ('Blocked', 'Suspended', 'Archived') OR NEW.local_status = NEW.status
        OR to_jsonb(NEW) - may_change <> to_jsonb(OLD) - may_change
    THEN
        RETURN NULL;
    END IF;
    GET DIAGNOSTICS statement = PG_CONTEXT;  -- Inside a function, its second line quotes the UPDATE.
    IF strpos(statement, chr(10)) = 0 THEN
        statement := current_query();
    END IF;
    -- The sync and the functions above assign `local_status` too. EXECUTE hides its statement.
    IF statement ~* (format(assigns, 'status') || '|^ *EXECUTE ') AND statement !~* format(assigns, 'local_status') THEN
        EXECUTE format('UPDATE %s SET local_status = $1 WHERE id = $2', TG_RELID::regclass) USING NEW.status, NEW.id;
    END IF;
    RETURN NULL;
END $$;

CREATE OR REPLACE FUNCTION identity.is_e164(number text)
RETURNS boolean LANGUAGE sql IMMUTABLE AS $$ SELECT number ~ '^[+][1-9][0-9]{1,14}$' $$;

CREATE OR REPLACE FUNCTION identity.phone_of(person anyelement)
RETURNS text LANGUAGE sql STABLE AS 'SELECT person.phone_number::text';
