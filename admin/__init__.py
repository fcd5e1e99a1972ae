"""Operator actions, with the CLI, the API and the console as thin faces on them."""
