"""From finished visits to the server's receipt."""
