"""From scores to the list that is shown."""
