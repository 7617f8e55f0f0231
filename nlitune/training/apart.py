"""Calling a function in a process of its own, where it can crash, hang or spoil a GPU's context.

That process also takes its CUDA context away with it, which matters on a card that allows only one.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from typing import TypeVar

from nlitune.training.faults import describe, describe_exit

Answer = TypeVar("Answer")


class NoAnswerError(Exception):
    """The function raised, crashed or ran out of time. The message says which, in one line."""


def call_apart(function: Callable[..., Answer], *arguments: object, seconds: float) -> Answer:
    try:
        # Not `multiprocessing`, which would run the user's script again.
        ended = subprocess.run(
            [sys.executable, "-P", "-m", "nlitune.training.apart"],
            input=pickle.dumps((function, arguments)),
            capture_output=True,
            timeout=seconds,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        )
    except subprocess.TimeoutExpired:
        raise NoAnswerError(f"it did not end within {seconds:g} seconds") from None
    if ended.returncode:
        raise NoAnswerError(describe_exit(ended.returncode))
    answer, failure = pickle.loads(ended.stdout)
    if failure:
        raise NoAnswerError(failure)
    return answer


def _main() -> None:
    pipe = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # libraries print

    def answer(*outcome: object) -> None:
        pickle.dump(outcome, pipe)
        pipe.flush()
        os._exit(0)  # after a CUDA error, a destructor can abort

    try:
        function, arguments = pickle.load(sys.stdin.buffer)
        answer(function(*arguments), None)
    except Exception as error:
        answer(None, describe(error))


if __name__ == "__main__":
    _main()
