"""The results of `check` as one HTML page."""
