import resource

from torch.utils.data import Dataset, get_worker_info

import lightning_sampling as ls
from tests.helpers import (
    numbered,
)


class Opened(Dataset):
    opened_by = None

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return self.opened_by


def open_in_worker(worker):
    get_worker_info().dataset.opened_by = worker


def test_loader_options_pass_through_and_workers_raise_the_file_limit():
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (512, hard))
    options = {
        "num_workers": 2,
        "prefetch_factor": 5,
        "worker_init_fn": open_in_worker,
        "collate_fn": tuple,
    }
    loader = ls.SamplingLoader(Opened(), batch_size=2, **options)
    assert list(loader) == [(0, 0), (1, 1)]
    assert (loader.prefetch_factor, loader.persistent_workers) == (5, False)
    assert resource.getrlimit(resource.RLIMIT_NOFILE)[0] > 512
    assert (
        ls.SamplingLoader(
            numbered(), ls.ClassPrioritySampler, batch_size=2, **options
        ).sampler.update_every
        == 10
    )
