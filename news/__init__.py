"""The signatures of the news feed, learnt from pin.identity.* alone."""
