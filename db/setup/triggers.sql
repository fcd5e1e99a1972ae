-- With guard.sql, the functions of the triggers on PIN's tables. `db.setup.adoption` creates the triggers.

-- Earlier releases had these. Their triggers go with them, and `migrate` makes new ones.
DROP FUNCTION IF EXISTS identity.refuse_write(), identity.note_own_block(), identity.phone_of(anyelement),
    identity.lifts_restriction(anyelement, anyelement, text), identity.own_status(anyelement),
    identity.is_e164(text) CASCADE;

-- See db/setup/takeover.py. PIN's writers have no privilege on the schema `sync`.
CREATE OR REPLACE FUNCTION identity.older_sync_is_in_charge() RETURNS boolean
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog
AS $$ SELECT EXISTS (SELECT FROM sync.reading_settings WHERE role = 'adoption') $$;
GRANT EXECUTE ON FUNCTION identity.older_sync_is_in_charge() TO PUBLIC;

-- This is a trigger, and not a constraint, so that a row which was stored before it stays updatable, and
-- the error quotes no row. It calls no function of ours, since a writer may lack EXECUTE.
CREATE OR REPLACE FUNCTION identity.check_phone() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF NEW.@phone_number IS DISTINCT FROM OLD.@phone_number AND NEW.@phone_number !~ '^[+][1-9][0-9]{1,14}$' THEN
        RAISE check_violation USING CONSTRAINT = TG_NAME, MESSAGE = format(
            'the phone_number of the user %s is not E.164: a plus, and then up to 15 digits', NEW.@id
        );
    END IF;
    RETURN NULL;
END $$;

-- Signs out a user whom other code blocks or archives. It runs as that code does, and so do PIN's
-- own triggers on the sessions.
CREATE OR REPLACE FUNCTION identity.sign_out_blocked() RETURNS trigger LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    who uuid := NEW.@id;
BEGIN
    IF NEW.@status IN ('Blocked', 'Archived') AND NEW.@status <> OLD.@status THEN
        UPDATE identity.refresh_sessions s SET @status = 'Revoked', @revoked_at = now()
        WHERE s.@user_id = who AND s.@status = 'Active';
    END IF;
    RETURN NULL;
END $$;

-- A copy of it for code that has no privilege on the sessions.
DO $$ BEGIN
    EXECUTE replace(pg_get_functiondef('identity.sign_out_blocked'::regproc), 'sign_out_blocked', 'sign_out_as_owner');
END $$;
ALTER FUNCTION identity.sign_out_as_owner() SECURITY DEFINER SET search_path = pg_catalog, pg_temp;
