"""What a sampler will draw and has drawn, by class or by source."""
