"""Rounding, masks, envelopes, identities and the privacy accountant."""
