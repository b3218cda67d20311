"""`--python-region`, on the kinds of function that programs have and on the real scikit-learn."""

import subprocess

import pytest
from support import by_name, failure, installed_program, pyagent, report, write_tree

FILES = {
    "shop/__init__.py": "from .parts import *",
    "shop/parts.py": """
import asyncio, warnings
def plain(x, /, y=2, *, z=3):
    "Its text."
    warnings.warn("old", stacklevel=2)
    return x / y
def exported(): return 1
def idle(): ...
def items():
    yield 1
    yield 2
async def fetch(): await asyncio.sleep(0)
class Base:
    def inherited(self): return 1
class Model(Base):
    @staticmethod
    def static(): return 1
    @classmethod
    def make(cls): return cls()
    @property
    def size(self): return 1
    class Inner:
        def __call__(self): return 1
model, LIMIT = Model(), 3
""",
    "main.py": """
import asyncio, importlib, inspect, math, multiprocessing, pickle, warnings
import shop
from shop.parts import Base, Model, exported, plain

def job(number):
    return exported()

if __name__ == "__main__":
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        print(plain(1), [(each.filename, each.lineno) for each in caught])
        try:
            plain(1, 0)
        except ZeroDivisionError as error:
            print(repr(error))
    print(inspect.signature(plain), plain.__doc__, plain.__module__, inspect.getsource(plain))
    print([pickle.loads(pickle.dumps(each)) is each for each in (plain, exported, shop.exported, job, math.gcd)])
    print(pickle.dumps(Model()), pickle.loads(pickle.dumps(Model().inherited))(), Base().inherited())
    print(list(shop.items()), asyncio.run(shop.fetch()), inspect.iscoroutinefunction(shop.fetch), math.gcd(4, 6))
    print(Model.static(), Model.make().size, Model.Inner()(), importlib.reload(shop).exported())
    for method in ("fork", "spawn", "forkserver"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            print(pool.map(job, range(3)))
""",
}
COUNTS = {
    "shop.parts:plain": 2,
    "shop:exported": 10,
    "shop.parts:items": 1,
    "shop:fetch": 1,
    "shop:Model.inherited": 1,
    "shop:Model.static": 1,
    "shop:Model.make": 1,
    "shop:Model.size": 1,
    "shop:Model.Inner.__call__": 1,
    "math:gcd": 1,
    "main:job": 9,
}
CAUSES = {
    "shopp:plain": "no process imported shopp",
    "shop:Model.predikt": "shop has no Model.predikt",
    "__main__:absent": "__main__ has no absent",
    "shop:idle": "nothing called it",
    "shop:LIMIT": "LIMIT is not a function",
    "shop:model.inherited": "model is an object; name its class, shop.parts:Model.inherited",
    "builtins:dict.get": "dict is compiled",
}
LEARNING = """
import hashlib, pickle
import joblib, numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

def square(x):
    return x * x

x = np.random.default_rng(0).normal(size=(50, 4))
model = make_pipeline(StandardScaler(), LogisticRegression()).fit(x, x[:, 0] > 0)
print([model.predict(x).sum() for _ in range(5)], hasattr(model, "transform"))
print(hashlib.md5(pickle.dumps(model)).digest())
print(joblib.Parallel(2)(joblib.delayed(square)(each) for each in range(4)))
"""


def beside_a_plain_run(folder, python, targets):
    flags = [word for target in targets for word in ("--python-region", target)]
    alone = subprocess.run([python, "main.py"], cwd=folder, capture_output=True, text=True, check=True)
    done = pyagent("-o", "x.apc", "-r", "none", *flags, "--app", python, "main.py", cwd=folder)
    assert done.stdout == alone.stdout
    summary = report(folder / "x.apc")
    counts = {name: each["count"] for name, each in by_name(summary["regions"]).items()}
    return counts, [each for each in summary["warnings"] if "--python-region" in each]


@pytest.mark.parametrize("version", ["3.8", "3.15"])
def test_each_kind_of_function_is_counted_and_each_mistake_is_named(tmp_path, version):
    write_tree(tmp_path, FILES)
    python = installed_program(f"python{version}/bin/python3")
    counts, warnings = beside_a_plain_run(tmp_path, python, [*COUNTS, *CAUSES, "shop:fetch"])
    assert counts == {target.partition(":")[2]: count for target, count in COUNTS.items()}
    assert len(warnings) == len(CAUSES)
    for warning, (target, cause) in zip(warnings, CAUSES.items(), strict=True):
        assert warning.startswith(f"--python-region {target} has no calls: {cause}")


def test_scikit_learn_and_joblibs_workers(tmp_path):
    write_tree(tmp_path, {"main.py": LEARNING})
    methods = ["sklearn.linear_model:LogisticRegression.predict", "sklearn.pipeline:Pipeline.predict"]
    targets = [*methods, "sklearn.pipeline:Pipeline.transform", "__main__:square"]
    counts, warnings = beside_a_plain_run(tmp_path, installed_program("runtimes/bin/python"), targets)
    assert counts == {"LogisticRegression.predict": 5, "Pipeline.predict": 5, "square": 4}
    assert len(warnings) == 1


@pytest.mark.parametrize("target", ["predict", "a b:c", ":predict", "model:", "model:predict()"])
def test_a_malformed_name_is_refused(target):
    assert "sklearn.svm:SVC.predict" in failure("-o", "x.apc", "--python-region", target, "--app", "true")


def test_it_needs_a_program_to_launch():
    assert "needs a program to launch" in failure("-o", "x.apc", "--python-region", "a:b", "--pid", 1)
