from tests.support.faces import api, cli, conflict, console, setting, stranger, trail  # noqa: F401
