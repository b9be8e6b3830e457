"""From a click to the server's receipt."""
