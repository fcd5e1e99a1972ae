"""Errors whose text is written for people, and so is safe to print and to log."""

MISSING = "does not exist"  # How an outage says that a topic is not there.


class Failure(Exception):
    """Says what is wrong and what to do about it. Never holds personal data or a secret."""

    exit_code = 1


class WrongCall(Failure):
    """A wrong argument or setting."""

    exit_code = 2


class Outage(Failure):
    """A service cannot be used now. It is no event's fault, and roles wait for it to end."""


class NotMigrated(Outage):
    def __str__(self) -> str:
        return "the database is not migrated: run `talent-sync migrate`"


class MissingAcl(Outage):
    """Kafka answers, and denies this user a topic or a group."""
