"""Items and their fields, from records to the arrays that agents read."""
