"""What devices, servers and researchers have in common."""
