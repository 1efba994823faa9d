"""An inventory of one tenant, and what is weak in it. It changes nothing that a decision reads."""
