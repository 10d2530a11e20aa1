"""Kafka offsets, files and the schema registry."""
