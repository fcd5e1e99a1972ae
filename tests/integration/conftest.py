import pytest


@pytest.fixture(params=["together", "one_by_one"])
def deliver(request, sync):
    """Run the test twice: with its events in one task, and with a task for each event."""
    return getattr(sync, request.param)
