"""The subset of Spark SQL that is evaluated in this process. docs/reference.md lists it."""
