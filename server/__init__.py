"""The HTTP API, the queue, the learner and the keyholder."""
