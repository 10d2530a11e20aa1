"""A process that decodes the records on its standard input, so that a large batch uses every core."""

import gc
import os
import pickle
import signal

import pyarrow as pa

from lakehouse_orchestration.core.decode import decode
from lakehouse_orchestration.storage.lean_arrow import spare_pandas


def as_bytes(rows: pa.Table) -> pa.Buffer:
    """Pickle would copy all that a slice was cut from."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, rows.schema) as stream:
        stream.write_table(rows)
    return sink.getvalue()


def serve() -> None:
    """Until its parent closes the pipe or dies."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    spare_pandas()
    # Parsed JSON has no cycles.
    gc.set_threshold(1_000_000)
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    requests = os.fdopen(0, "rb")
    while requests.peek(1):
        records, table, schemas = pickle.load(requests)
        try:
            answer = as_bytes(decode(pa.ipc.open_stream(records).read_all(), table, schemas))
        except Exception:  # The parent decodes them again, and raises the error in its own stack.
            answer = None
        pickle.dump(answer, answers, protocol=5)
        answers.flush()


if __name__ == "__main__":
    serve()
