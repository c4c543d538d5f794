"""Datasets, their wrappers, and what can be learnt about them without loading a sample."""
