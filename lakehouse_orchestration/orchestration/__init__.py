"""Assets, checks, sensors, schedules and resources. The only folder that imports Dagster."""
