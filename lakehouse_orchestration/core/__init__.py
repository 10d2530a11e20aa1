"""The change logic, as functions over Arrow tables. Nothing here does I/O, or imports Spark, Kafka or Dagster."""
