"""A stand-in for a GPU, in any process. It computes on the CPU, and fails as $GPU_FAULTS says.

That is a list such as `check:crash fused:epoch`, of where a fault is and what it is.
"""

import os
import resource

import torch

from nlitune.home import Home
from nlitune.training import devices
from nlitune.training.engines import Backend
from nlitune.training.fused.triton import self_check, support
from nlitune.training.reference import ReferenceEngine

ILLEGAL = "CUDA error: an illegal memory access was encountered\nFor debugging consider ..."


def fault_at(place):
    return dict(each.split(":") for each in os.environ["GPU_FAULTS"].split()).get(place)


def crash():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.abort()


def compare(*_):
    if fault_at("check"):
        crash()


class FaultyEngine(ReferenceEngine):
    def __init__(self, data, starts, fault):
        is_large = any(start.config.model == "concat" for start in starts.values())
        if fault == "allocation" and is_large:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 ..")
        super().__init__(data, starts, torch.device("cpu"))
        self._fault, self._step = fault, 0

    def train(self, step, poll):
        self._step = step
        if self._fault == "crash":
            crash()
        if (self._fault, step) == ("disk", 1):  # then no checkpoint can be written
            Home.locate().checkpoints.rename("gone")
            Home.locate().checkpoints.touch()
        if (self._fault, step) == ("epoch", 3):
            next(iter(self._learners.values())).train(step, poll)
            raise RuntimeError(ILLEGAL)
        return super().train(step, poll)

    def predict(self, split, poll):
        if (self._fault, self._step) == ("scoring", 0):
            raise AssertionError("a kernel does not compile")
        return super().predict(split, poll)

    def state(self, key):
        if (self._fault, self._step) == ("copy", 3):
            raise RuntimeError(ILLEGAL)
        return super().state(key)


def install(patch=setattr):
    def start(backend, data, starts):
        if backend.device.type == "cpu":
            return real_start(backend, data, starts)
        return FaultyEngine(data, starts, fault_at(backend.engine))

    real_start = Backend.start
    patch(Backend, "start", start)
    patch(self_check, "compare", compare)
    patch(support, "verdicts", {})
    patch(support, "_driver", lambda: "600.0")
    patch(devices, "activate", lambda device, precision: None)
    patch(torch.cuda, "get_device_capability", lambda device: (8, 6))
    patch(torch.cuda, "get_device_name", lambda device: "Stand-in")
    patch(torch.cuda, "mem_get_info", lambda device: (2**33, 2**33))
