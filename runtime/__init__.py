"""What every process needs: settings, logs, Kafka clients, outages and stopping."""
