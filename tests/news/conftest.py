import pytest

from tests.news.harness import News
from tests.support.database import Database


@pytest.fixture
def news(database: Database, capsys: pytest.CaptureFixture[str]) -> News:
    return News(database, capsys)
