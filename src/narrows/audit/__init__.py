"""The evidence: a hash-chained log. No decision reads it."""
