"""Gets Talent's events into the inbox."""
