"""Implements operators' queries and actions once, for the CLI, the API and the console."""
