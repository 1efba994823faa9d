"""The egress proxy: a sandbox's only way to the network."""
