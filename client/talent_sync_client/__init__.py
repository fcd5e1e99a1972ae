"""What a program that lives beside talent-sync needs of it."""
