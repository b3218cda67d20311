"""Runs each case with `@region` and without, and fails if they differ. Usage: decorated.py FOLDER_OF_ANNOTATE_PY"""

import asyncio
import contextlib
import functools
import gc
import inspect
import pickle
import random
import sys
import types
import weakref

sys.path.append(sys.argv[1])
from annotate import region

CASES = []
case = CASES.append


def outcome(call, *arguments, **keywords):
    try:
        return "gave", call(*arguments, **keywords)
    except BaseException as error:
        return type(error), str(error), type(error.__context__)


def seen_by_inspect(thing):
    tests = [name for name in dir(inspect) if name.startswith("is") and name != "isabstract"]
    signature = outcome(lambda: str(inspect.signature(thing)))
    names = [getattr(thing, name, None) for name in ("__name__", "__qualname__", "__doc__", "__module__")]
    return [name for name in tests if getattr(inspect, name)(thing)], signature, names


def finish(awaitable):
    """Runs it without an event loop, and notes what it waits for."""
    waits = []
    try:
        while True:
            waits.append(awaitable.send(None))
    except StopIteration as stop:
        return waits, stop.value


@types.coroutine
def pause():
    yield "pause"


@case
def parameters(mark):
    def plain(a, b=1, /, c=2, *more, d, e=3, **others) -> int:
        """Its text."""
        return a, b, c, more, d, e, others

    def generator(function, *, name="n"):
        yield function, name

    async def coroutine(self):
        pass

    async def async_generator(x):
        yield x

    marked = [mark(each) for each in (plain, generator, coroutine, async_generator, lambda: 1)]
    calls = marked[0](0, d=4, a=5), marked[0](0, 1, 2, 3, d=4), list(marked[1](function=1)), marked[4]()
    wrong_calls = [outcome(each, wrong=1)[:1] for each in marked]
    return calls, wrong_calls, [(seen_by_inspect(each), inspect.getfullargspec(each)) for each in marked]


def random_drives(make, steps):
    """A generator that reacts at random is driven at random."""
    seen = []
    for seed in range(400):
        chance = random.Random(seed)
        generator = make(random.Random(seed + 1000), seen)
        for _ in range(5):
            send, throw, close = steps(generator)
            error = chance.choice([ValueError, GeneratorExit, StopIteration, StopAsyncIteration, KeyboardInterrupt])
            step, *arguments = chance.choice([(send, None), (send, None), (send, 7), (throw, error("x")), (close,)])
            seen.append(outcome(step, *arguments))
        for _ in range(5):
            outcome(close)
    return seen


@case
def generators(mark):
    @mark
    def make(chance, seen):
        for step in range(3):
            try:
                seen.append(((yield step), sys.exc_info()[0]))
            except BaseException as error:
                seen.append(type(error))
                if (reaction := chance.randrange(3)) == 0:
                    raise
                if reaction == 1:
                    return "gave up"
        return "done"

    return random_drives(make, lambda generator: (generator.send, generator.throw, generator.close))


@case
def async_generators(mark):
    @mark
    async def make(chance, seen):
        for step in range(3):
            try:
                seen.append(((yield step), sys.exc_info()[0]))
            except BaseException as error:
                seen.append(type(error))
                await pause()
                if (reaction := chance.randrange(3)) == 0:
                    raise
                if reaction == 1 or isinstance(error, GeneratorExit):
                    return

    def steps(generator):
        methods = generator.asend, generator.athrow, generator.aclose
        return [lambda *arguments, method=method: finish(method(*arguments)) for method in methods]

    return random_drives(make, steps)


@case
def event_loop(mark):
    seen, kept = [], []

    @contextlib.asynccontextmanager
    @mark
    async def transaction():
        try:
            yield
        except ValueError:
            seen.append("rollback")

    @mark
    async def abandoned(name):
        try:
            yield
        finally:
            await asyncio.sleep(0)
            seen.append(name)

    @mark
    async def cancelled():
        try:
            await asyncio.sleep(60)
        except asyncio.CancelledError:
            return "cancelled"

    async def main():
        asyncio.get_running_loop().set_exception_handler(lambda _, context: seen.append(context["message"]))
        async with transaction():
            raise ValueError
        kept.append(abandoned("at shutdown"))
        await kept[0].asend(None)
        cycle = [abandoned("collected")]
        cycle.append(cycle)
        await cycle[0].asend(None)
        del cycle
        gc.collect()
        task = asyncio.ensure_future(cancelled())
        await asyncio.sleep(0.01)
        task.cancel()
        seen.append(await task)

    asyncio.run(main())
    return sorted(seen)


@case
def awaitable_generators(mark):
    def make():
        def old_style():
            return (yield from asyncio.sleep(0, "slept"))

        return old_style

    async def main(function):
        return await function(), seen_by_inspect(function)

    return [asyncio.run(main(each)) for each in (mark(types.coroutine(make())), types.coroutine(mark(make())))]


@case
def items_are_not_kept_alive(mark):
    class Tensor: ...

    @mark
    def batches():
        yield Tensor()

    running = batches()
    return weakref.ref(next(running))() is None


@case
def classes(mark):
    @mark
    class Model:
        def __init__(self, size=1):
            self.size = size

        @mark
        @staticmethod
        def static(x):
            return x

        @mark
        @classmethod
        def make(cls):
            return cls(5)

        @mark
        @property
        def double(self):
            return 2 * self.size

        @mark
        @functools.cached_property
        def cached(self):
            return [self.size]

        @mark
        @functools.lru_cache  # noqa: B019
        def remembered(self, x):
            return x + self.size

    class Larger(Model): ...

    model = Larger.make()
    values = model.static(1), Model.static(2), model.double, model.cached is model.cached, model.remembered(1)
    kinds = [vars(Model)[name].__class__ for name in ("static", "make", "double", "cached", "remembered")]
    bound = mark(model.make)
    seen = [seen_by_inspect(each) for each in (Model, Model.make, Model.static, bound)]
    return values, kinds, seen, isinstance(model, Model), bound().size, Model.remembered.cache_info()


class Layers:
    def __init__(self):
        self.weights = [1, 2]

    def __len__(self):
        return len(self.weights)

    def __call__(self, x: int):
        return x * self.weights[-1]


@case
def callables(mark):
    async def add(a, b):
        return a + b

    original = Layers()
    layers, partial, length = mark(original), mark(functools.partial(add, 1)), mark(len)
    layers.weights = [3]
    values = layers(2), len(layers), original.weights, isinstance(layers, Layers), asyncio.run(partial(2)), length("ab")
    copy = pickle.loads(pickle.dumps(layers))
    return values, partial.args, copy(3), [seen_by_inspect(each) for each in (layers, partial, length)]


@case
def awaited_object(mark):
    class Client:
        async def __call__(self):
            return await asyncio.sleep(0.02, "answer")

    client = mark(Client())
    return asyncio.run(client()), inspect.iscoroutinefunction(client.__call__)


for each in CASES:
    without = each(lambda thing: thing)
    for mark in (region(each.__name__), region):
        marked = each(mark)
        if marked != without:
            sys.exit(f"{each.__name__}: {next(pair for pair in zip(without, marked) if pair[0] != pair[1])}")  # noqa: B905
    print(each.__name__)
