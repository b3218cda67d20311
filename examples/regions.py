"""A nearest-neighbour classifier in plain Python, with its steps marked for pyagent."""

import math
import random

from pyagent.tools.annotate import counter, marker, region


@region
def make_examples(count):
    return [([random.gauss(label, 6) for _ in range(64)], label) for label in range(10) for _ in range(count // 10)]


def predict(examples, point):
    with region("measure"):
        distances = [(math.dist(point, example), label) for example, label in examples]
    with region("vote"):
        nearest = [label for _, label in sorted(distances)[:9]]
        return max(nearest, key=nearest.count)


examples, right = make_examples(10_000), 0
marker("examples are ready")
for done, (point, label) in enumerate(make_examples(200), 1):
    with region("predict"):
        right += predict(examples, point) == label
    counter("accuracy", 100 * right / done, "%")
print(f"{right} of {done} right")
