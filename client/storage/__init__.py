"""The device's SQLite file. All of the client's SQL is here."""
