"""`talent-sync demo`: a short story, played through a throwaway stack."""
