"""Mirrors: finding their tables, and keeping their connectors running."""
