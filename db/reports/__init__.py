"""What operators read. Nothing here locks or changes a stored row."""
