"""A Python program whose functions take known shares of its CPU time, under a dozen callers: SECONDS."""

import hashlib
import json
import random
import sys
import time

DATA = random.randbytes(1 << 20)
DOCUMENT = json.dumps([{"id": number, "scores": [number / 7] * 8} for number in range(1500)])


def square(number):
    return number * number % 7


def arithmetic():
    total = 0
    for number in range(40_000):
        total += square(number)


def hashing():
    hashlib.sha512(DATA)


def parsing():
    json.loads(DOCUMENT)


def work(seconds, depth=12):
    if depth:
        return work(seconds, depth - 1)
    spent, chance = dict.fromkeys((arithmetic, hashing, parsing), 0), random.Random(1)
    while sum(spent.values()) < seconds:
        step, began = chance.choice(list(spent)), time.thread_time()
        step()
        spent[step] += time.thread_time() - began
    return {step.__name__: each / sum(spent.values()) for step, each in spent.items()}


def fixed_work(rounds):
    began = time.perf_counter()
    for _ in range(rounds):
        arithmetic()
    print("RESULT", time.perf_counter() - began, time.process_time())


if sys.argv[1] == "rounds":
    fixed_work(int(sys.argv[2]))
else:
    print("SHARES", json.dumps(work(float(sys.argv[1]))), flush=True)
