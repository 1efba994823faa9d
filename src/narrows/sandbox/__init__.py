"""Confinement of servers and agents."""
