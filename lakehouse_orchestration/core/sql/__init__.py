"""The subset of Spark SQL that is evaluated in this process. docs/quality.md lists it."""
