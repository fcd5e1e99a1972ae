"""The tutorial, as a reader would follow it."""

import re
import subprocess
import sys

from devstack.machine import cache_folder
from devstack.process import Process
from devstack.roles import environment
from tests.support.released import ROOT
from tests.support.waiting import wait_for

PAGE = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
ONLY_LOOKS = re.compile(r"talent-sync (status|inspect|dlq causes)")


def test_each_command_prints_what_the_tutorial_shows(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / ".venv").symlink_to(sys.prefix)
    env = environment({"HOME": str(tmp_path), "XDG_CACHE_HOME": str(cache_folder().parent)})
    env.pop("XDG_DATA_HOME", None)
    _install, activate, start = re.search(r"```sh\n(.*?)```", PAGE, re.DOTALL)[1].splitlines()
    command = ["bash", "-c", f"{activate}; exec {start}"]
    up = Process("up", command, tmp_path / "up.log", ready=lambda said: "is up" in said, env=env)
    session = "".join(re.findall(r"```console\n(.*?)```", PAGE, re.DOTALL))
    steps = [step.splitlines() for step in re.split(r"^\$ ", session, flags=re.MULTILINE)[1:]]
    setup = []

    def shows(command, lines):
        script = "\n".join([*setup, command])
        ran = subprocess.run(["bash", "-ec", script], env=env, capture_output=True, text=True)
        return ran.returncode == 0 and set(lines) <= set(ran.stdout.splitlines())

    up.start()
    try:
        for command, *lines in steps:
            if not lines:
                setup.append(command)
            elif ONLY_LOOKS.match(command):
                wait_for(lambda command=command, lines=lines: shows(command, lines))
            else:
                assert shows(command, lines), command
    finally:
        up.stop(seconds=60)
    assert len(steps) > 10
