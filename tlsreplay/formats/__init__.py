"""Files to flows and back: hex dumps, key logs and captures. Knows no TLS rules."""
