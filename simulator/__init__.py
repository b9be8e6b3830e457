"""Simulated federations, reports and the research toolkit."""
