"""A worker goes on taking tasks after the faults that would stop a plain Celery one."""

import time
from threading import Event, Thread

from celery import Celery

from tests.support import builders as b
from tests.support.processes import alive
from tests.support.waiting import wait_for
from worker.app import app


def test_a_heartbeat_that_redis_does_not_take_does_not_stop_the_workers_loop(redis_server):
    celery = Celery(broker=redis_server.url(), set_as_current=False)
    celery.events.dispatcher_cls = app.events.dispatcher_cls
    dispatcher = celery.events.Dispatcher(celery.connection())
    dispatcher.send("worker-heartbeat", retry=True)
    returned = Event()

    def beat():
        dispatcher.send("worker-heartbeat", retry=True)
        returned.set()

    redis_server.kill()
    try:
        Thread(target=beat, daemon=True).start()
        assert returned.wait(60)
    finally:
        redis_server.start()


def test_a_worker_whose_children_died_together_survives_its_next_reconnect(deployment, pin):
    worker, _ = deployment.start("worker", "bridge")

    def carries_an_event():
        deployment.send(b.tenant(id=(key := b.new_id())))
        wait_for(lambda: pin.company(key) or not worker.running)
        return worker.running

    deployment.start("beat")
    assert carries_an_event()
    for reconnects in range(1, 4):
        children = worker.tree()[1:]
        worker.freeze()
        for child in children:
            child.kill()
        wait_for(lambda children=children: not alive(children))
        worker.thaw()
        wait_for(lambda: len(alive(worker.tree())) == 4)
        deployment.redis.client_kill_filter(_type="normal")
        wait_for(lambda count=reconnects: worker.output().count('"outage"') >= count)
        assert carries_an_event()


def test_a_worker_takes_tasks_again_after_redis_refused_its_acknowledgements(deployment, pin):
    worker, _ = deployment.start("worker", "bridge")
    children = worker.tree()[1:]
    for child in children:
        child.suspend()
    deployment.send(*(b.tenant(id=b.new_id()) for _ in children))
    wait_for(lambda: deployment.redis.hlen("unacked") == len(children))

    # As in a short outage: the acknowledgements fail, and the connection that asks for tasks stays.
    redis = deployment.redis
    limit = redis.config_get("maxclients")["maxclients"]
    redis.config_set("maxclients", 1)
    try:
        for client in redis.client_list("normal"):
            if client["cmd"] != "brpop":
                redis.client_kill_filter(_id=client["id"], skipme=True)
        for child in children:
            child.resume()
        wait_for(lambda: worker.output().count('"outage"') >= len(children))
        # Each task has failed to nudge the relay, and ends now. Its refused acknowledgement is not logged.
        time.sleep(2)
    finally:
        redis.config_set("maxclients", limit)

    deployment.start("beat")
    deployment.send(b.tenant())
    assert wait_for(pin.company)
