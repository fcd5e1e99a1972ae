"""Holds the queries behind operators' views. None of them locks or changes a stored row."""
