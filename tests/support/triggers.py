"""Adds the kinds of trigger that PIN may have on its own tables: one refuses a row, and one is slow."""

from contextlib import contextmanager


def add_veto(db, when, does):
    """Run the statement `does` before each update of a user for which `when` holds."""
    db.run(f"""
        CREATE FUNCTION public.veto() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {does}; RETURN NEW; END $$;
        CREATE TRIGGER veto BEFORE UPDATE ON identity.users FOR EACH ROW WHEN ({when})
        EXECUTE FUNCTION public.veto()
    """)


@contextmanager
def closed_gate(db, write, when="true"):
    """Keep a write, such as "INSERT ON identity.users", busy until the block ends.

    The trigger polls for its lock, so no lock timeout ends the wait.
    """
    db.run(f"""
        CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            WHILE NOT pg_try_advisory_xact_lock_shared(1) LOOP PERFORM pg_sleep(0.05); END LOOP;
            RETURN NEW;
        END $$;
        CREATE TRIGGER gate BEFORE {write} FOR EACH ROW WHEN ({when}) EXECUTE FUNCTION gate()
    """)
    with db.engine.begin() as holder:
        holder.exec_driver_sql("SELECT pg_advisory_xact_lock(1)")
        yield


def is_anyone_at_the_gate(db):
    return db.value("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'")
