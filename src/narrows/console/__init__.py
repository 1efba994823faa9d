"""The pages on which people approve, watch and stop. They show, and decide nothing."""
