"""Who is asking: agents, people, and the credentials of tasks."""
