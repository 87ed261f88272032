"""Keys and groups, whose jobs wait in line behind one that is queued."""
