from contextlib import ExitStack

import pytest

from tests.support.rig import BRIEF, ROLES, Rig

MOST_SHARED_EVENTS = 4_000


@pytest.fixture
def rig(deployment):
    """Return a rig on a new deployment, with no role started."""
    return Rig(deployment, seed=1)


@pytest.fixture(scope="module")
def shared():
    """Hold the rig that one test of `pairs` leaves running for the next."""
    rigs = []
    yield rigs
    for rig in rigs:
        rig.deployment.close()


@pytest.fixture
def pairs(request, shared, deploy):
    """Return a rig with two of each role running. The next test reuses it while it is sound."""
    if not shared:
        deployment = deploy(kafka_options=BRIEF)
        with ExitStack() as on_failure:
            on_failure.enter_context(deployment).start(*ROLES, *ROLES)
            shared.append(Rig(deployment, seed=2))
            on_failure.pop_all()
    [rig], failures = shared, request.session.testsfailed
    yield rig
    # After a restore, `verify` has to allow more. It also reads every event since the start.
    if request.session.testsfailed > failures or rig.caused or len(rig.events) > MOST_SHARED_EVENTS:
        shared.pop().deployment.close()
