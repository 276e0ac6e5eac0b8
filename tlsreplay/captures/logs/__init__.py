"""From the dumps of a log to TLS connections: the part of reading a log that needs to know TLS.

Where a log leaves something open, `import` does this, and exits 3:

- It does not show who sent which hex: keep the records while the handshake shows their sender.
- It has messages without record headers: put each in a record of its own.
- It mixes connections, as curl does without --trace-ids: keep only their hellos.
- Java's connections move between threads: a read or write is of the one that its thread used last.
- It has `<SPACES/NULS>` from an old OpenSSL: those are NULs, unless a length shows otherwise.
"""
