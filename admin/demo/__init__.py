"""Implements `talent-sync demo`, which plays a short story through a throwaway stack."""
