"""Finding and encoding labels, groups and other columns, without loading a sample."""
