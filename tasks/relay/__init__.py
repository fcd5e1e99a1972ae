"""The relay task, which carries the outbox to Kafka."""
