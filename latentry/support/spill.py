"""Keep large Arrow tables in temporary files, so that an index need not fit in memory."""

import mmap
import tempfile
from collections.abc import Iterable
from itertools import chain

import pyarrow as pa

SPILL_BYTES = 128 << 20


def concat_spilling(tables: Iterable[pa.Table]) -> pa.Table:
    """Concatenate one or more tables. Beyond `SPILL_BYTES`, the result is a mapped file.

    The system then reads a column when it is used, and drops its pages when memory is short. The
    file has no name, so it goes with the last reference to the table, or with the process.
    """
    remaining, held, size = iter(tables), [], 0
    for table in remaining:
        held.append(table)
        if (size := size + table.nbytes) > SPILL_BYTES:
            break
    else:
        return pa.concat_tables(held)
    with tempfile.TemporaryFile() as file:
        with pa.ipc.new_stream(file, held[0].schema) as writer:
            for table in chain((held.pop(0) for _ in range(len(held))), remaining):
                writer.write_table(table)
        file.flush()
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return pa.ipc.open_stream(pa.py_buffer(mapped)).read_all()
