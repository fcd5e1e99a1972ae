"""Adopts PIN's existing tables, and checks a database's setup."""
