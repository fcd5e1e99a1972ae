"""Defines the SQL expressions that operators search by.

A query uses an index only if it repeats the index's expression. Text is indexed by its hash, since
an index refuses a long value.
"""

# lower() leaves these alone in a database whose locale is C.
_CAPITALS = "АБВГДЕЖЗИЙКЛМНОПРСТУФХЦЧШЩЪЫЬЭЮЯ"
_BETWEEN_WORDS = "[[:space:][:punct:]«»„“”‘’—–№]+"


def folded(text: str) -> str:
    """Return SQL for the text in lower case, whatever the database's locale. It drops the dots of ё."""
    return f"translate(lower({text}), '{_CAPITALS}Ёё', '{_CAPITALS.lower()}ее')"


def words(*texts: str) -> str:
    """Return SQL for the words of these texts, in lower case."""
    joined = " || ' ' || ".join(f"coalesce(left({text}, 300), '')" for text in texts)
    return f"array_remove(regexp_split_to_array({folded(joined)}, '{_BETWEEN_WORDS}'), '')"


COMPANY_WORDS = f"array_to_tsvector({words('name', 'legal_name', 'inn', 'ogrn')})"
EMAIL_HASH = "hashtext(lower(email))"
EVENT_ID_HASH = "uuid_hash(key)"
ENTRY_COMPANY = "event->'user'->>'company_id'"
CORRELATION_HASH = "hashtext(correlation_id)"


def entry_texts(event: str) -> list[str]:
    """Return SQL for the EventId, CorrelationId, number and email in an event's JSON."""
    return [
        f"{event}->>'id'",
        f"{event}->>'correlation_id'",
        f"{event}->'user'->>'phone_number'",
        f"lower({event}->'user'->>'email')",
    ]


ENTRY_HASHES = "(ARRAY[" + ", ".join(f"hashtext({each})" for each in entry_texts("event")) + "])"
