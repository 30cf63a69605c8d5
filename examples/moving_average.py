"""Written for NumPy 1.23. `numpy.float` is gone from 1.24 on, so it fails there."""

import numpy


def moving_average(latencies: list[int], window: int) -> object:
    weights = numpy.ones(window, dtype=numpy.float) / window
    return numpy.convolve(latencies, weights, mode="valid")


print(moving_average([31, 29, 35, 90, 33], window=2))
