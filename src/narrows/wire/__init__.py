"""What the roles say to each other, and the one way out to the network."""
