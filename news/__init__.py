"""Keeps the news feed's replicas of authors and companies, using only the pin.identity.* topics."""
