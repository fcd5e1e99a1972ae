"""Reading Talent's records, however they are spelled."""
