"""The Hydra application: training, prediction, the reference classifier and its reports."""
