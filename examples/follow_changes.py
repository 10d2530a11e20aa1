"""A Spark stream of your own on a silver table's change feed. It keeps the rows that were deleted, exactly once.

    python follow_changes.py silver.orders deleted_orders

The table file needs `change_feed: true`. Each run goes on where the last one stopped.
"""

import sys
from pathlib import Path

from lakehouse_orchestration import connect

table, output = sys.argv[1:]
with connect() as lake:
    deleted = lake.changes(table).where("_change_type = 'delete'").withColumnRenamed("_commit_timestamp", "deleted_at")
    writer = deleted.drop("_change_type", "_commit_version").writeStream.format("delta")
    # Leave the trigger out to keep it running.
    writer = writer.option("checkpointLocation", lake.checkpoint("deleted_rows")).trigger(availableNow=True)
    writer.start(str(Path(output).resolve())).awaitTermination()
