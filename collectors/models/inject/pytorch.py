"""The hook for PyTorch: the call of a module that no other module made is an inference.

It stands in for `Module.__call__` and puts nothing on the modules, so they are pickled, copied and scripted as ever.
PyTorch's own hooks would not do: they turn off its fast paths, and `torch.compile` traces into them.
"""

from __future__ import annotations

import functools
import threading
from typing import Any, Callable

from . import unseen
from .intercept import Guard
from .networks import is_recording, now_ns
from .pytorch_models import MOST_CALLS, Call, Models, compilation_of

_UNTIMED: list[Call] = []  # told by its identity, and never added to


class _Thread(threading.local):
    # None outside an inference. Inside one whose layers are timed, the calls that have ended.
    calls: list[Call] | None = None
    is_new = False  # whether the model is, so that nothing is known of its layers' devices


def attach(torch: Any) -> None:
    original, thread, models = torch.nn.Module.__call__, _Thread(), Models(torch)
    only_dispatches = getattr(original, "__code__", attach.__code__).co_names == ("_compiled_call_impl", "_call_impl")
    guard = Guard("--models could not follow a module of PyTorch")
    is_being_traced = _tracing_test(torch)
    is_dynamo_tracing = _dynamo_test(torch)
    frames = getattr(getattr(torch._C, "_dynamo", None), "eval_frame", None)
    swap_compiler = frames.set_eval_frame if frames else lambda compiler: None

    @unseen
    def call(module: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if is_dynamo_tracing() or (calls := thread.calls) is _UNTIMED:
            # Nearly all calls come here. Doing the original's little work saves a frame, which is most of the cost.
            if only_dispatches and module._compiled_call_impl is None:
                return module._call_impl(*arguments, **keywords)
            return original(module, *arguments, **keywords)
        # Inside a compiled function, dynamo would compile any Python of ours as well.
        if (compiler := swap_compiler(None)) is not None:
            swap_compiler(compiler)
            return original(module, *arguments, **keywords)

        if calls is not None:
            if len(calls) > MOST_CALLS:
                return original(module, *arguments, **keywords)
            try:
                if compilation_of(module):
                    thread.calls = _UNTIMED
                start_ns = now_ns()
                result = original(module, *arguments, **keywords)
                end_ns = now_ns()
            finally:
                thread.calls = calls
            calls.append((module, start_ns, end_ns, models.device_among(arguments) if thread.is_new else None))
            return result

        known = None
        try:
            if is_followed := is_recording() and not is_being_traced():
                known = models.known(module, arguments)
        except Exception as error:
            if not guard.absorbs(error):
                raise
            is_followed = False
        is_timed = is_followed and (known is None or known.network.wants_layers())
        calls = _UNTIMED
        if is_timed and not compilation_of(module):
            calls, thread.is_new = [], known is None
        try:
            thread.calls = calls
            start_ns = now_ns()
            result = original(module, *arguments, **keywords)
            end_ns = now_ns()
        finally:
            thread.calls = None
        if is_timed:
            with guard:
                models.report(module, arguments, start_ns, end_ns, calls, known)
        elif known is not None:
            known.network.inference(start_ns, end_ns)
        return result

    if frames:
        _never_compile(frames, call)
    torch.nn.Module.__call__ = functools.update_wrapper(call, original)


def _dynamo_test(torch: Any) -> Callable[[], bool]:
    """A function that is false when it is run, and that dynamo takes for true."""
    test = getattr(getattr(torch, "compiler", None), "is_dynamo_compiling", None)
    return test or getattr(torch._utils, "is_compiling", bool)


def _tracing_test(torch: Any) -> Callable[[], bool]:
    """A function that says whether modules are being called only to record their graph."""
    tests = [torch._C._get_tracing_state]
    if is_compiling := getattr(getattr(torch, "compiler", None), "is_compiling", None):
        tests.append(is_compiling)
    if keys := getattr(torch._C, "_TorchDispatchModeKey", None):
        tests.append(functools.partial(torch._C._get_dispatch_mode, keys.FAKE))

    def is_being_traced() -> bool:
        for test in tests:  # noqa: SIM110, as a generator would double the cost
            if test():
                return True
        return False

    return is_being_traced


def _never_compile(frames: Any, function: Any) -> None:
    """What it calls is compiled as ever. Otherwise all models would share its one small cache of compiled graphs."""
    if hasattr(frames, "set_code_exec_strategy"):
        strategy = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.DEFAULT)
        frames.set_code_exec_strategy(function.__code__, strategy)
    else:
        frames.skip_code(function.__code__)
