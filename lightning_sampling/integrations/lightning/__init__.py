"""PyTorch Lightning: the callbacks, and the loaders that know a Trainer."""
