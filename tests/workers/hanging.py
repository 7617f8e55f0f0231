"""A model that hangs in its third epoch, as $HANG says: in `python` or in `compiled` code."""

import hashlib
import os
import time
from pathlib import Path

from nlitune.workers import stopping
from tests.toy import Toy

stopping.GRACE_SECONDS = float(os.environ.get("HANG_GRACE", 3600))
stopping.UNWINDING_SECONDS = 2


class Hanging(Toy):
    def forward(self, premise, hypothesis):
        if self.training and self.steps == 4 and "HANG" in os.environ:
            reads_nothing = os.path.samestat(os.fstat(0), Path(os.devnull).stat())
            Path(f"{os.getpid()}.hung").write_text(str(reads_nothing))
            while os.environ["HANG"] == "python":
                time.sleep(1)
            if os.environ["HANG"] == "exit" and not Path("exited").exists():
                Path("exited").touch()
                os._exit(1)  # as a process does that Windows has killed
            if os.environ["HANG"] == "compiled":
                hashlib.pbkdf2_hmac("sha512", b"", b"", 2**31 - 1)  # runs no signal handler
        return super().forward(premise, hypothesis)
