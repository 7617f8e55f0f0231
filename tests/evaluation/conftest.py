import shutil
import subprocess

import pytest

PAPER = r"""\documentclass{article}\usepackage{booktabs}
\begin{document}\input{tables}\end{document}
"""


@pytest.fixture
def compiles(require, tmp_path):
    """Set some LaTeX in a document, and fail with pdflatex's complaint if it has one."""
    program = require(shutil.which("pdflatex"), "pdflatex")

    def run(latex):
        (tmp_path / "tables.tex").write_text(latex, "utf-8")
        (tmp_path / "paper.tex").write_text(PAPER)
        command = [program, "-halt-on-error", "-interaction=nonstopmode", "-draftmode", "paper"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=120)
        assert done.returncode == 0, done.stdout.decode(errors="replace")[-800:]
        return b"(1 page" in done.stdout or b"[1" in done.stdout

    return run
