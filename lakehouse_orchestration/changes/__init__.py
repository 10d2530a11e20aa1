"""Bytes to typed, ordered changes. DataFrames in, DataFrames out."""
