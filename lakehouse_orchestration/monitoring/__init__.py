"""Measures the lake for Prometheus and Datadog, and calls a webhook. None of it can fail a run."""
