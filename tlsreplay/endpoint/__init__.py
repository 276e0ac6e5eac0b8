"""One side of a conversation, without I/O: scripts, profiles, faults and test certificates."""
