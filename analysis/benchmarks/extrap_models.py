"""Extra-P's predictions. It runs in Extra-P's own environment, with JSON on its standard input and output."""

import json
import sys
import warnings

from extrap.entities.callpath import Callpath
from extrap.entities.coordinate import Coordinate
from extrap.entities.measurement import Measurement
from extrap.entities.metric import Metric
from extrap.modelers.single_parameter.basic import SingleParameterModeler


def predicted(sizes, times_s, targets, *, is_strong):
    """Use Extra-P as its manual advises for strong scaling: model the time multiplied by the ranks."""
    measurements = [
        Measurement(Coordinate(size), Callpath("step"), Metric("time"), [time_s * size if is_strong else time_s])
        for size, time_s in zip(sizes, times_s, strict=True)
    ]
    (model,) = SingleParameterModeler().model([measurements])
    return [float(model.hypothesis.function.evaluate(size)) / (size if is_strong else 1) for size in targets]


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # It asks for five points, and is given the same three as haloperf.
    json.dump([predicted(**question) for question in json.load(sys.stdin)], sys.stdout)
