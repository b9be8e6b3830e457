"""HTTP, SQLite, files, and checked reading of what comes from them."""
