"""Reads an export of Talent's snapshots from a file or from Talent's API."""
