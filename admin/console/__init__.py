"""Serves the console: pages rendered on the server, with no build step and no outside assets."""
