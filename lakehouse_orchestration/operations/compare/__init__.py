"""The proof that a mirrored table equals the table in its live database."""
