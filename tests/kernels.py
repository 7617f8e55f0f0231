"""Running and compiling the Triton kernels with no GPU, both in the process at hand."""

import os
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache
from unittest import mock

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime import interpreter

from nlitune.training.fused.triton import network  # noqa: F401  (before TRITON_INTERPRET is set)


class Memory:
    """What a GPU would punish and the interpreter would not: stray addresses, and races."""

    def begin(self, arguments):
        tensors = [each for each in arguments if isinstance(each, torch.Tensor)]
        assert all(tensor.is_contiguous() for tensor in tensors)
        self._spans = [(t.data_ptr(), t.data_ptr() + t.nbytes) for t in tensors]
        self._reads, self._writes = [], []

    def touch(self, pointers, mask, *, writes):
        addresses = pointers.data[np.broadcast_to(mask.data, pointers.data.shape).astype(bool)]
        if addresses.size:
            low, high = addresses.min(), addresses.max()
            assert any(start <= low and high < end for start, end in self._spans), "out of bounds"
            program = hash(interpreter.interpreter_builder.grid_idx)
            (self._writes if writes else self._reads).append((addresses, program))

    def end(self):
        def flat(touches):
            addresses, programs = zip(*touches, strict=True)
            return np.concatenate(addresses), np.repeat(programs, [*map(len, addresses)])

        if self._writes:
            (written, writers), (touched, programs) = map(
                flat, (self._writes, self._reads + self._writes)
            )
            written, first = np.unique(written, return_index=True)
            at = np.searchsorted(written, touched).clip(max=len(written) - 1)
            assert not ((written[at] == touched) & (writers[first][at] != programs)).any(), "a race"


@contextmanager
def interpreted():
    """As TRITON_INTERPRET=1, but with `Memory`'s checks, with TF32's rounding, and quicker."""
    builder, memory = interpreter.interpreter_builder, Memory()
    load, store, dot = builder.create_masked_load, builder.create_masked_store, builder.create_dot
    rewritten = cache(lambda function: interpreter.InterpretedFunction(function))

    def launch(kernel, *arguments, **options):
        memory.begin(arguments)
        rewritten(kernel.fn).run(*arguments, **options)
        memory.end()

    def checked_load(pointers, mask, *rest):
        memory.touch(pointers, mask, writes=False)
        return load(pointers, mask, *rest)

    def checked_store(pointers, values, mask, *rest):
        memory.touch(pointers, mask, writes=True)
        return store(pointers, values, mask, *rest)

    def rounded_dot(a, b, total, precision, *rest):
        if precision.name == "TF32":  # a tensor core drops the last 13 bits
            a, b = (replace(x, data=(x.data.view("i4") & -(2**13)).view("f4")) for x in (a, b))
        return dot(a, b, total, precision, *rest)

    with ExitStack() as stack:
        for target, name, value in [
            (triton.JITFunction, "run", launch),
            (triton.JITFunction, "__call__", lambda f, *a, **k: rewritten(f.fn).rewrite()(*a, **k)),
            (builder, "options", replace(builder.options, sanitize_overflow=False)),
            (builder, "create_masked_load", checked_load),
            (builder, "create_masked_store", checked_store),
            (builder, "create_dot", rounded_dot),
        ]:
            stack.enter_context(mock.patch.object(target, name, value))
        stack.enter_context(mock.patch.dict(os.environ, TRITON_INTERPRET="1"))
        stack.callback(interpreter._patch_lang(triton.language.sigmoid.fn).restore)
        stack.enter_context(np.errstate(all="ignore"))
        yield


@contextmanager
def compiled_for(capability):
    """Each launch compiles its kernel for such a card and runs nothing. Yields the kernels."""
    target, run, kernels = GPUTarget("cuda", capability, 32), triton.JITFunction.run, {}
    # Triton keeps a device's target, so each capability is a device of its own.
    driver = mock.Mock(
        get_current_device=lambda: f"absent {capability}", get_current_target=lambda: target
    )

    def only_compile(function, *arguments, warmup, **options):
        kernel = run(function, *arguments, warmup=True, **options)
        kernels[kernel.hash] = kernel

    with (
        mock.patch.object(triton.runtime.driver, "_active", driver),
        mock.patch.object(triton.JITFunction, "run", only_compile),
    ):
        yield kernels.values()
