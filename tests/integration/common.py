"""What several files of integration tests share."""

import io
import re

from db.heartbeats import Heartbeat
from runtime.liveness import ROLES

# Parts of the names, the number and the email of the usual user and of PIN's investor.
_PERSONAL = ("Образец", "Образцов", "Примеров", "9161234567", "sample.manager")


class Terminal(io.StringIO):
    """Standard input that a command takes for a terminal, so that it asks before it acts."""

    def isatty(self):
        return True


def is_masked(text):
    return not any(each in text for each in _PERSONAL)


def hidden_field(name, page):
    """Return the value of a form's hidden field, from the HTML of a console page."""
    return re.search(rf'name="{name}" value="([^"]+)"', page)[1]


def make_roles_look_alive():
    for role in ROLES:
        Heartbeat(role).beat()
