"""Errors whose text is written for people, and so is safe to print and to log."""

import traceback


class Failure(Exception):
    """Says what is wrong and what to do about it. Never holds personal data or a secret."""

    exit_code = 1


class WrongCall(Failure):
    """A wrong argument or setting."""

    exit_code = 2


class MissingSetting(WrongCall):
    """A required setting is not set."""


class Outage(Failure):
    """A service cannot be used now. It is no event's fault, and roles wait for it to end."""


class WrongSchema(Outage):
    """The database answers, and is not at this release's revision."""


class NotMigrated(WrongSchema):
    def __str__(self) -> str:
        return "the database is not migrated: run `talent-sync migrate`"


class NewerSchema(WrongSchema):
    """A later release has migrated the database."""


class MissingAcl(Outage):
    """Kafka answers, and denies this user a topic or a group."""


class MissingTopic(Outage):
    """Kafka answers, and has no such topic."""


def as_failure(error: Exception) -> Failure:
    """Any other error by its type and place. Its own text is left out: it may quote a row's values."""
    if isinstance(error, Failure):
        return error
    frames = traceback.extract_tb(error.__traceback__)[-1:]
    place = "".join(f" at {frame.name}:{frame.lineno}" for frame in frames)
    return Failure(f"unexpected {type(error).__name__}{place}")
