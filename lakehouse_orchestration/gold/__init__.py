"""The dbt project: how it is staged, which of its models are due, and what it needs from the engine."""
