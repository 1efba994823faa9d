"""The MCP gateway: a JSON-RPC relay that puts every method with content through the point.

Toward a client: `gateway`, `session`, `exchange`, `calls`, `catalog`.
Toward a server: `servers`, `instance`, `connection`, `peer`, and a channel, `local` or `remote`.
"""
