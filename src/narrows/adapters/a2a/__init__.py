"""A2A 1.0, in its JSON-RPC binding: peer agents as servers, and the gateway to them."""
