"""What leaves the lake: online features, and changes that are published to Kafka."""
