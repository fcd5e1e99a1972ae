"""Creates, adopts and checks the schemas."""
