"""Checks around the ordinary rules: contradictions, mass changes and erasure."""
