"""What the sync and news share. Nothing here knows of identity."""
