"""Packet captures to TCP connections and back.

Reading goes from `files` (frames) through `packets` (segments) and `tracker` to `connection`.
Writing goes from `synthesis` (frames) to `files`.
"""
