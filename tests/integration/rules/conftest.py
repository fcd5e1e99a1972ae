import pytest

from tests.support import builders as b


@pytest.fixture(autouse=True)
def two_companies(sync, setting):
    setting("RETRY_ATTEMPTS", "2")
    setting("RETRY_BASE_SECONDS", "300")  # Tests bring retries forward.
    sync.together(b.tenant(), b.tenant(id=b.OTHER_COMPANY, Name="Other"))
