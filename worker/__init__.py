"""Holds the Celery app, its queues, its schedule and the patches for Celery."""
