"""The only place that wires the roles together and opens listeners."""
