"""Protocols, translated to and from the point. An adapter decides nothing."""
