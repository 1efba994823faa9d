"""AgentDojo through the real kernel, with a scripted model that does all that an attacker asks."""
