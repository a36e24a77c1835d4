"""Records as they cross Kafka and as they pass between stages. Needs neither torch nor Kafka."""
