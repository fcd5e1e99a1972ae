"""Random faults during a long history, on replicated servers, with two of each role."""

import argparse
import time
from pathlib import Path
from random import Random
from shutil import rmtree
from tempfile import mkdtemp

from tests.support import stored
from tests.support.deployment import Deployment
from tests.support.failovers import FAILOVERS, replicated_servers
from tests.support.injections import FAULTS
from tests.support.rig import ROLES, Rig
from tests.support.setups import SETUPS


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--events", type=int, default=100_000)
    parser.add_argument(
        "--outage", type=float, default=8, help="The most seconds that an outage is prolonged."
    )
    options = parser.parse_args()
    faults = Random(options.seed).choices(FAULTS + FAILOVERS + SETUPS, k=options.faults)

    folder = Path(mkdtemp(prefix="talent-sync-chaos-"))
    print(f"Logs are in {folder}, and stay there if the run fails.", flush=True)
    with (
        replicated_servers(folder) as servers,
        Deployment(folder / "roles", *servers) as deployment,
    ):
        deployment.start(*ROLES, *ROLES)
        rig, began = Rig(deployment, options.seed, options.outage), time.monotonic()
        pending = rig.new_history(options.events)
        share = -(-len(pending) // len(faults))
        for number, inject in enumerate(faults):
            elapsed = time.monotonic() - began
            print(f"{elapsed:5.0f} s  {number + 1:3}  {inject.__name__}", flush=True)
            with rig.sending(pending[number * share : (number + 1) * share], seconds=1):
                inject(rig)
        injected = time.monotonic()
        rig.settle(seconds=600)
        settled = time.monotonic()
        rig.verify()
        deleted = sum(map(len, rig.deleted_records.values()))
        on_kafka = sum(deployment.ends(*rig.topics.outgoing).values()) + deleted
        written = len(stored.written_messages(rig.db))
        restores = deployment.logs("worker").count("every outgoing Version is raised")
    rmtree(folder)
    print(
        f"Seed {options.seed}: {len(faults)} faults of {len(set(faults))} kinds "
        f"in {injected - began:.0f} s, "
        f"{len(rig.events)} events, {written} outgoing messages, "
        f"{on_kafka - written} sent again or lost in a restore, and {restores} recoveries. "
        f"Quiet {settled - injected:.0f} s after the last fault. "
        "The tables, the topics and the news replicas match the model."
    )


if __name__ == "__main__":
    main()
