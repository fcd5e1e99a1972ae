"""The Celery app: its queues, its schedule and its processes."""
