"""Format 1, which release 0.1.0 made. Nothing upgrades to it: a new database is made as declared."""

revision = "0001"
down_revision = None
