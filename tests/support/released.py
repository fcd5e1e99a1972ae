"""The code of a release, from this repository's history."""

import subprocess
from pathlib import Path

from devstack.roles import COMMAND, environment, variables

FORMAT_1 = "d55a75b"  # Release 0.1.0.
FORMAT_2 = "00dd491"  # Release 0.2.0.
ROOT = Path(__file__).parents[2]


def check_out(commit, folder):
    """Unpack the commit, and return the variable that makes a process run it in place of our code."""
    archive = subprocess.run(
        ["git", "-C", ROOT, "archive", commit], capture_output=True, check=True
    )
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return {"PYTHONPATH": str(folder)}


def run_migrate(code, database_url):
    """Run the `migrate` of the code that `check_out` returned."""
    env = environment(variables(database_url=database_url) | code)
    subprocess.run([*COMMAND, "migrate"], env=env, cwd=code["PYTHONPATH"], check=True)
