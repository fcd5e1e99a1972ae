-- What the declared tables cannot say: storage and triggers. These statements lock PIN's tables, so
-- `migrate` runs them only when it creates or upgrades the tables.

-- Each row of a queue leaves a dead one behind, and the default waits for a fifth of the table.
ALTER TABLE sync.queue SET (autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 10000);
ALTER TABLE identity.outbox SET (autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 10000);
-- This stays uncompressed, so that a batch can be bounded by the stored sizes without reading them.
ALTER TABLE identity.outbox ALTER payload SET STORAGE EXTERNAL;
-- Random ids do not compress.
ALTER TABLE sync.published ALTER event_ids SET STORAGE EXTERNAL, ALTER keys SET STORAGE EXTERNAL;

DROP TRIGGER IF EXISTS talent_restricts_user ON identity.users;
CREATE TRIGGER talent_restricts_user AFTER UPDATE ON identity.users FOR EACH ROW
WHEN (identity.lifts_restriction(OLD, NEW, 'Blocked'))
EXECUTE FUNCTION identity.refuse_write('Talent restricts the user %s: call identity.set_user_status, and check what it returns');

DROP TRIGGER IF EXISTS talent_restricts_company ON identity.companies;
CREATE TRIGGER talent_restricts_company AFTER UPDATE ON identity.companies FOR EACH ROW
WHEN (identity.lifts_restriction(OLD, NEW, 'Suspended'))
EXECUTE FUNCTION identity.refuse_write('Talent restricts the company %s: call identity.set_company_status, and check what it returns');

DROP TRIGGER IF EXISTS pin_blocks_user_too ON identity.users;
CREATE TRIGGER pin_blocks_user_too AFTER UPDATE ON identity.users FOR EACH ROW
WHEN (OLD.talent_status = NEW.talent_status) EXECUTE FUNCTION identity.note_own_block();

DROP TRIGGER IF EXISTS pin_suspends_company_too ON identity.companies;
CREATE TRIGGER pin_suspends_company_too AFTER UPDATE ON identity.companies FOR EACH ROW
WHEN (OLD.talent_status = NEW.talent_status) EXECUTE FUNCTION identity.note_own_block();

DROP TRIGGER IF EXISTS new_phone_is_e164 ON identity.users;
CREATE TRIGGER new_phone_is_e164 AFTER INSERT ON identity.users FOR EACH ROW
WHEN (NOT identity.is_e164(identity.phone_of(NEW)))
EXECUTE FUNCTION identity.refuse_write('the phone_number of the user %s is not E.164: a plus, and then up to 15 digits');

DROP TRIGGER IF EXISTS changed_phone_is_e164 ON identity.users;
CREATE TRIGGER changed_phone_is_e164 AFTER UPDATE ON identity.users FOR EACH ROW
WHEN (identity.phone_of(NEW) IS DISTINCT FROM identity.phone_of(OLD) AND NOT identity.is_e164(identity.phone_of(NEW)))
EXECUTE FUNCTION identity.refuse_write('the phone_number of the user %s is not E.164: a plus, and then up to 15 digits');

-- The history has no primary key. A logical publication would otherwise forbid pruning and erasing it.
ALTER TABLE sync.history REPLICA IDENTITY FULL;
