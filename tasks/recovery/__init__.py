"""The recovery from a restored database."""
