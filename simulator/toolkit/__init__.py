"""Centralised recommenders behind one interface."""
