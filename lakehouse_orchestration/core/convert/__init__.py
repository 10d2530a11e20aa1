"""JSON values to their declared types: exactly, or not at all."""
