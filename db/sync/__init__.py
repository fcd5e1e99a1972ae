"""The SQL of the identity sync."""
