"""The DataModule, its loaders, and the ready-made DataModules."""
