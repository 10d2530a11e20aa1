"""Kafka to Delta Lake in Dagster."""
