"""Predict with a checkpoint from train.py. Try `python predict.py --help`."""

from lightning_sampling.app.main import predict_main

if __name__ == "__main__":
    predict_main()
