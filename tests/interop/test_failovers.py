"""Each failover once, under load, on replicated servers."""

import pytest

from tests.support import builders as b
from tests.support.deployment import Deployment
from tests.support.failovers import FAILOVERS, replicated_servers, wait_for_the_standby
from tests.support.pin import Pin
from tests.support.rig import BRIEF, ROLES, Rig
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    with replicated_servers(tmp_path_factory.mktemp("replicated")) as servers:
        yield servers


@pytest.fixture
def deployment(tmp_path, servers):
    with Deployment(tmp_path, *servers, kafka_options=BRIEF) as deployment:
        yield deployment


@pytest.mark.parametrize("inject", FAILOVERS, ids=lambda inject: inject.__name__)
def test_nothing_is_lost_doubled_or_reordered_when_we(deployment, inject):
    deployment.start(*ROLES)
    rig = Rig(deployment, seed=3)
    with rig.load(600, seconds=8):
        rig.see_events_flow()
        inject(rig)
    rig.verify()


def test_a_failover_that_loses_only_what_the_relay_sent_is_an_incident_too(deployment):
    """No bridge runs meanwhile, so none can know."""
    pin, pair = Pin(deployment.db), deployment.postgres
    deployment.start("worker", "beat", worker_concurrency=1)
    pin.add_investor()
    wait_for_the_standby(pair)
    pair.standby.stop()
    deployment.db.run("SELECT identity.set_user_status(:id, 'Blocked')", id=b.INVESTOR)
    wait_for(pin.quiet)

    pair.primary.kill()
    pair.promote()
    pair.rejoin()

    assert wait_for(pin.incident_kinds) == ["RESTORED"]


def test_the_operators_commands_and_flower_work_on_the_replicated_servers(deployment):
    deployment.start("flower")

    doctor = deployment.cli("doctor")

    assert (doctor.returncode, doctor.stderr) == (0, ""), doctor.stdout
    assert "with 3 broker(s)" in doctor.stdout
    assert "outage" not in deployment.logs("flower")
