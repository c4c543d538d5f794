"""Batch samplers: the base class, then one file a sampler."""
