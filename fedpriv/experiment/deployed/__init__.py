"""A federation on real SuperNodes: what all agree on, the server, and a client."""
