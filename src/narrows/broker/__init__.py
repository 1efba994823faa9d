"""The role that holds tasks, budgets, facts and secrets. The customer runs it."""
