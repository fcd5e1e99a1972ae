-- The functions of db/sequences.py. They run as their owner, since the roles may not set a sequence.

-- Returns each sequence that is behind, with the highest id that is in use.
CREATE OR REPLACE FUNCTION ops.lagging_sequences(OUT ids regclass, OUT highest bigint) RETURNS SETOF record
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    owner regclass;
    rows text;
BEGIN
    FOR owner IN
        SELECT attrelid FROM pg_class JOIN pg_attribute ON attrelid = pg_class.oid AND attname = 'id'
        WHERE attidentity <> '' AND relkind = 'r'
            AND (relnamespace IN (to_regnamespace('sync'), to_regnamespace('ops'))
                OR pg_class.oid = to_regclass('identity.outbox'))
    LOOP
        ids := pg_get_serial_sequence(owner::text, 'id');
        -- An entry keeps the queue's id as it moves on. Each of these parts has an index on `id`.
        rows := CASE WHEN owner = to_regclass('sync.queue') THEN $rows$
            SELECT id FROM sync.queue WHERE urgent UNION ALL SELECT id FROM sync.queue WHERE NOT urgent
            UNION ALL SELECT id FROM sync.set_aside
            UNION ALL SELECT id FROM sync.history WHERE code IS NOT NULL OR authority IN ('correction', 'accepted')
        $rows$ ELSE 'SELECT id FROM ' || owner END;
        IF to_regclass('sync.floors') IS NOT NULL THEN  -- A floor remembers the ids of deleted rows.
            rows := rows || format(' UNION ALL SELECT candidate - 1 FROM sync.floors WHERE name = %L', owner);
        END IF;
        -- The sequence is read after the statement's snapshot is taken, so a new row cannot mislead.
        EXECUTE format(
            'SELECT max(id) FROM (%s) used WHERE id > (SELECT coalesce(pg_sequence_last_value($1), 0))', rows
        ) INTO highest USING ids;
        IF highest IS NOT NULL THEN
            RETURN NEXT;
        END IF;
    END LOOP;
END $$;

-- Sets the lagging sequences forward, and returns them.
CREATE OR REPLACE FUNCTION ops.advance_sequences() RETURNS SETOF regclass
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    behind record;
BEGIN
    FOR behind IN SELECT * FROM ops.lagging_sequences() LOOP
        PERFORM pg_advisory_xact_lock(hashtext('talent-sync sequences'));
        -- The margin passes the ids that are being given out now.
        PERFORM setval(behind.ids, greatest(behind.highest, pg_sequence_last_value(behind.ids)) + 10000);
        IF to_regclass('sync.floors') IS NOT NULL THEN
            DELETE FROM sync.floors;  -- Rows that were added meanwhile lie below them.
        END IF;
        RETURN NEXT behind.ids;
    END LOOP;
END $$;
