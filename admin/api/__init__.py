"""The HTTP face: metrics, health and the admin API."""
