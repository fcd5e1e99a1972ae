import pytest

from tests.support import builders as b


@pytest.fixture(autouse=True)
def two_companies(sync, monkeypatch):
    monkeypatch.setenv("TALENT_SYNC_RETRY_ATTEMPTS", "2")
    monkeypatch.setenv("TALENT_SYNC_RETRY_BASE_SECONDS", "300")  # Tests bring retries forward.
    sync.together(b.tenant(), b.tenant(id=b.OTHER_COMPANY, Name="Other"))
