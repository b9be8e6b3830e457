"""The keyholder: it picks batches and unmasks only their sums. It never imports torch."""
