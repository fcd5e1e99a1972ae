"""Implements the `talent-sync` command.

Each command imports what it needs when it runs, so that --help is quick. Its docstring is its help.
"""
