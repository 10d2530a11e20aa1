"""Settings and table declarations. Imports no Spark, Kafka or Dagster."""
