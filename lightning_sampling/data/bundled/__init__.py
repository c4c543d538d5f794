"""Public datasets for trying and comparing samplers."""
