import pytest

from tests.support.database import Database
from tests.support.news import News


@pytest.fixture
def news(database: Database, capsys: pytest.CaptureFixture[str]) -> News:
    return News(database, capsys)
