"""The Connect session, the catalog, commits, locks, and the embedded servers."""
