"""Train from a Hydra config. Try `python train.py sampler=priority`, or `--help`."""

from lightning_sampling.app.main import main

if __name__ == "__main__":
    main()
