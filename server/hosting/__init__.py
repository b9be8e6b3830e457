"""What the server and the keyholder share as web services."""
