"""One module for each protocol of a server, whose `start(kernel)` gives its `Upstream`."""
