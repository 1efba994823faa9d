"""narrows bounds what an AI agent can do, whatever its model is talked into."""
