"""What devices, the server and the keyholder send each other. See docs/protocol.md."""
