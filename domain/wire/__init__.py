"""Reads Talent's records, in every format and spelling that the sync accepts."""
