"""A project's files: paths, locks, the Delta log and the Parquet files that it names."""
