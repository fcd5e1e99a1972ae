"""Holds the operator actions, and the CLI, the API and the console that call them."""
