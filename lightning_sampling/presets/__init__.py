"""The `sampler` config group alone, for `hydra.searchpath` and for naming a sampler."""
