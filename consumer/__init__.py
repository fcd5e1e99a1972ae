"""Holds the poll loop that the bridge and news share, with its positions and burst detection."""
