"""The HTTP gateway: calls, delegation and AuthZEN, as plain JSON."""
