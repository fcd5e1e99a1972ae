"""Lets other programs read the data that talent-sync keeps."""
