import numpy as np

BINARY = np.array([0] * 90 + [1] * 10)


def epoch(sampler):
    return np.array(list(sampler))


def uses(sampler, epochs=1):
    return sum(np.bincount(epoch(sampler).ravel(), minlength=sampler.size) for _ in range(epochs))


TAGS = [[]] * 9 + [[0]] * 90 + [[1]]
