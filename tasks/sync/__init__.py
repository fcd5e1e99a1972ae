"""The sync task, which applies Talent's events to PIN's tables."""
