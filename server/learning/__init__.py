"""From admitted updates to model versions. Nothing here does I/O."""
