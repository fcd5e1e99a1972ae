from threading import Thread

from celery import Celery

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
