"""The experiments of the DARES paper, and the closed loop."""
