"""Bytes to values and back: records, messages, extensions and registries. Holds no state."""
