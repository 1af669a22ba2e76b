"""The Kafka target, and in `appliers.kafka.consumer` the library that reads its topic."""
