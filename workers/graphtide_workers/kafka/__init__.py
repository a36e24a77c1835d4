"""How the workers read from and write to Kafka."""
