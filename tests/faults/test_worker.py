from threading import Thread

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
    beat = Thread(
        target=dispatcher.send, args=["worker-heartbeat"], kwargs={"retry": True}, daemon=True
    )
    redis_server.kill()
    try:
        beat.start()
        assert wait_for(lambda: not beat.is_alive())
    finally:
        redis_server.start()


def test_a_worker_whose_children_died_together_survives_its_next_reconnect(deployment, pin):
    [worker] = deployment.start("worker")
    for _ in range(3):
        children = worker.tree()[1:]
        worker.freeze()
        for child in children:
            child.kill()
        wait_for(lambda children=children: not alive(children))
        worker.thaw()
        wait_for(lambda: len(alive(worker.tree())) == 4)

    deployment.redis_server.kill()
    wait_for(lambda: "Redis is unavailable" in worker.output())
    deployment.redis_server.start()
    deployment.start("bridge")
    deployment.send(b.tenant())

    wait_for(lambda: pin.company() or not worker.running)
    assert worker.running
