import pytest

from tests.support.deployment import Deployment
from tests.support.rig import ROLES, Rig

# Shorter than the defaults, so that a killed consumer's partitions move on sooner.
BRIEF = {"session.timeout.ms": 3000, "max.poll.interval.ms": 5000}


@pytest.fixture
def rig(deployment):
    """A new deployment, with no role started."""
    return Rig(deployment, seed=1)


@pytest.fixture
def pairs(tmp_path_factory, postgres, redis_server, kafka):
    """A new deployment, with two of each role running."""
    folder = tmp_path_factory.mktemp("roles")
    with Deployment(folder, postgres, redis_server, kafka, kafka_options=BRIEF) as deployment:
        deployment.start(*ROLES, *ROLES)
        yield Rig(deployment, seed=2)
