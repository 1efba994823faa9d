"""OAuth over HTTP: the gate before every route, and the endpoints that issue credentials."""
