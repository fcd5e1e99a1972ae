-- The trigger that keeps Talent's status and PIN's own apart when other code writes a row. `migrate` fills
-- in the braces, once for users and once for companies. An ordinary write reaches no function of ours,
-- since its writer may lack EXECUTE.
CREATE OR REPLACE FUNCTION identity.guard_{entity}() RETURNS trigger LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    may_change text[] := '{{@status, @suspension_reason, @version, {stamps}}}';
    assigns text := $pattern$\mSET\M((?!\mWHERE\M).)*\m%s\M$pattern$;
    statement text;
    is_own_block boolean := false;
    own text := coalesce(OLD.@local_status, OLD.@status, '{new}');
    talents text := CASE NEW.@status WHEN '{blocked}' THEN 'Blocked' WHEN 'Archived' THEN 'Deleted' END;
BEGIN
    -- An older sync that is in charge speaks for Talent. So it sets and lifts only Talent's part.
    IF NEW.@replica_version > coalesce(OLD.@replica_version, -1) AND NEW.@status IS DISTINCT FROM OLD.@status
        AND (talents IS NOT NULL OR OLD.@status IN ('{blocked}', 'Archived'))
        AND NEW.talent_status IS NOT DISTINCT FROM OLD.talent_status AND NEW.@sync_source = 'TalentIdentity'
    THEN
        IF identity.older_sync_is_in_charge() THEN
            UPDATE identity.{table} t SET talent_status = talents,
                @local_status = CASE WHEN talents IS NOT NULL THEN own END,
                @status = CASE WHEN own = 'Archived' OR own = '{blocked}' AND talents IS NULL THEN own ELSE NEW.@status END
            WHERE t.@id = NEW.@id;
            RETURN NULL;
        END IF;
    END IF;

    IF OLD.talent_status = NEW.talent_status AND NEW.@status <> OLD.@status
        AND NEW.@status <> 'Archived' AND (NEW.@status <> '{blocked}' OR NEW.talent_status = 'Deleted')
    THEN
        RAISE check_violation USING CONSTRAINT = TG_NAME, MESSAGE = format(
            'Talent restricts the {entity} %s: call identity.set_{entity}_status, and check what it returns', NEW.@id
        );
    END IF;

    -- A plain UPDATE that sets a restricted status, and changes nothing else but stamps, is PIN's own block.
    -- While Talent restricts the row too, that UPDATE changes no value, so only its text tells it from one
    -- that merely touches the row. A trigger on `UPDATE OF status` would keep PIN from widening the column.
    IF talents IS NOT NULL AND to_jsonb(NEW) - may_change = to_jsonb(OLD) - may_change THEN
        GET DIAGNOSTICS statement = PG_CONTEXT;  -- Inside a function, its second line quotes the UPDATE.
        IF strpos(statement, chr(10)) = 0 THEN
            statement := current_query();
        END IF;
        -- The sync and its functions assign `local_status` too. EXECUTE hides its statement.
        is_own_block := statement ~* (format(assigns, btrim('@status', '"')) || '|^ *EXECUTE ')
            AND statement !~* format(assigns, btrim('@local_status', '"'));
    END IF;
    IF is_own_block AND NEW.talent_status IS NOT NULL AND NEW.@local_status IS DISTINCT FROM NEW.@status THEN
        UPDATE identity.{table} t SET @local_status = NEW.@status, blocked_at_adoption = NULL WHERE t.@id = NEW.@id;
    ELSIF OLD.blocked_at_adoption AND NEW.blocked_at_adoption AND (is_own_block
        OR coalesce(NEW.@local_status, NEW.@status) <> own AND pg_trigger_depth() = 1)
    THEN  -- PIN has now said what its own status is. The first UPDATE above, which is deeper, says nothing.
        UPDATE identity.{table} t SET blocked_at_adoption = NULL WHERE t.@id = NEW.@id;
    END IF;
    RETURN NULL;
END $$;
