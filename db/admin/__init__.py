"""The SQL behind what operators see and do."""
