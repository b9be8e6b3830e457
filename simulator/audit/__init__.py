"""What a curious server can learn from updates, measured in simulation."""
