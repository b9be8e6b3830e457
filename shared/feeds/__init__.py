"""Articles from RSS, Atom, JSON Feed and sitemaps."""
