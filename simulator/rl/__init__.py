"""The replay environment and the reinforcement-learning baselines."""
