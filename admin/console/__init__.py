"""The console: a few pages rendered on the server, with no build step and no outside assets."""
