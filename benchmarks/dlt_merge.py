"""dlt's Delta merge, given the native script's rows. It runs where dlt is installed."""

import os

from benchmarks.native import serve


def merge(folder, topic, rows):
    import dlt

    destination = dlt.destinations.filesystem(str(folder))
    pipeline = dlt.pipeline("bench", pipelines_dir=str(folder / "state"), destination=destination, dataset_name="d")
    upsert = {"disposition": "merge", "strategy": "upsert"}
    pipeline.run(rows, table_name=topic, primary_key="id", write_disposition=upsert, table_format="delta")


if __name__ == "__main__":
    os.environ["RUNTIME__DLTHUB_TELEMETRY"] = "false"
    serve(merge)
