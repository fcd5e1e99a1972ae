"""The code of a release, from this repository's history."""

import subprocess
from pathlib import Path

FORMAT_1 = "d55a75b"
ROOT = Path(__file__).parents[2]


def check_out(commit, folder):
    """Returns the variable that makes a process run that code in place of ours."""
    archive = subprocess.run(
        ["git", "-C", ROOT, "archive", commit], capture_output=True, check=True
    )
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return {"PYTHONPATH": str(folder)}
