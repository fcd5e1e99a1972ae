"""Events, entities and the rules of the sync, as plain functions: no I/O, clock or SQL."""
