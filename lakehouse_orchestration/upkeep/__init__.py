"""What keeps tables in shape, and what mends them: compaction, VACUUM, backups, rewind, repair and erasure."""
