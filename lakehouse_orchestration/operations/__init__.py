"""What a person asks of a table: verify, backfill, skip, status, add and queries."""
