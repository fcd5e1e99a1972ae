"""Local PostgreSQL, Redis and Kafka for `up`, `demo`, the tests and the benchmark."""
