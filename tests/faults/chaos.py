"""Random faults during a long history, with two of each role and the default settings."""

import argparse
import time
from pathlib import Path
from random import Random
from shutil import rmtree
from tempfile import mkdtemp

from devstack.stack import Stack
from tests.faults.injections import FAULTS
from tests.faults.rig import ROLES, Rig
from tests.support.deployment import Deployment


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--events", type=int, default=100_000)
    options = parser.parse_args()
    faults = Random(options.seed).choices(FAULTS, k=options.faults)

    folder = Path(mkdtemp(prefix="talent-sync-chaos-"))
    print(f"Logs are in {folder}, and stay there if the run fails.", flush=True)
    with (
        Stack(folder) as stack,
        Deployment(folder / "roles", stack.postgres, stack.redis, stack.kafka) as deployment,
    ):
        deployment.start(*ROLES, *ROLES)
        rig, began = Rig(deployment, options.seed, longest_outage_seconds=8), time.monotonic()
        pending = rig.new_history(options.events)
        share = -(-len(pending) // len(faults))
        for number, inject in enumerate(faults):
            print(
                f"{time.monotonic() - began:5.0f} s  {number + 1:3}  {inject.__name__}", flush=True
            )
            with rig.sending(pending[number * share : (number + 1) * share], seconds=2):
                inject(rig)
        injected = time.monotonic()
        rig.settle(seconds=600)
        settled = time.monotonic()
        rig.verify()
        on_kafka = sum(deployment.ends(*rig.topics.outgoing).values()) + sum(
            map(len, rig.deleted_records.values())
        )
        written = rig.db.value("SELECT count(*) FROM identity.outbox")
    rmtree(folder)
    print(
        f"Seed {options.seed}: {len(faults)} faults of {len(set(faults))} kinds "
        f"in {injected - began:.0f} s, "
        f"{len(rig.events)} events, {written} outgoing messages and {on_kafka - written} redeliveries. "
        f"Quiet {settled - injected:.0f} s after the last fault. "
        "The tables, the topics and the news replicas match the model."
    )


if __name__ == "__main__":
    main()
