"""The poll loop that the bridge and news share: batches, positions and bursts."""
