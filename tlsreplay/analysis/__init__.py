"""What a transcript says: its decoded messages, its verdict and how it differs from another."""
