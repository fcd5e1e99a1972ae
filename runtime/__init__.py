"""Holds what every process needs: settings, errors, logs, metrics, tracing and Kafka clients."""
