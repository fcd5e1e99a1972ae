"""Gets Talent's events into the queue."""
