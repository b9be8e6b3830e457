"""The device's copy of the model and the catalogue. It holds nothing personal."""
