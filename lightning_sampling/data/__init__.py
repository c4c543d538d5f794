"""Datasets, wrappers, collation and splits, and a folder for each kind of file."""
