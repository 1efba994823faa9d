"""The MCP configs of coding agents and editors: finding, reading and editing them."""
