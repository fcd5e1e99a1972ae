"""Serves the metrics, the health probes and the admin API over HTTP."""
