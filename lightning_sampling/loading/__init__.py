"""From a sampler's indices to batches, under any framework or none."""
