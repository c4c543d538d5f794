"""Image files as datasets."""
