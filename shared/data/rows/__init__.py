"""A data set's rows in DuckDB, and the SQL on them."""
