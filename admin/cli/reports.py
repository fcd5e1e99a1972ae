"""What import, verify and validate print."""

import json
from collections import Counter
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from admin.cli.sources import progress_bar
from admin.cli.terminal import note, say

if TYPE_CHECKING:
    from admin.actions.importing import Run
    from domain.inbox import Arrival

_DRIFT_KINDS = ("missing", "behind", "differs", "absent", "ahead")


def wait_for_workers(run: "Run", patience: float, tell: Callable[[str], None]) -> bool:
    """Wait for the workers, print what they did, and return whether they finished every item."""
    with progress_bar() as bar:
        task = bar.add_task("Applying", total=run.stored)
        outcomes = run.wait(patience, lambda left: bar.update(task, completed=run.stored - left))
    for action in ("created", "updated", "skipped", "waiting", "refused"):
        found = [each for each in outcomes if each.action == action]
        causes = ", ".join(f"{each.cause} {each.count}" for each in found if each.cause)
        total = sum(each.count for each in found)
        tell(f"  {action:8}{total:8}" + (f"  ({causes})" if causes else ""))
    return not any(each.action in ("waiting", "refused") for each in outcomes)


def items_read(counts: Counter[str]) -> str:
    kinds = ("tenants", "users", "status_events", "ignored", "bad")
    parts = ", ".join(f"{kind.replace('_', ' ')} {counts[kind]}" for kind in kinds)
    return f"Read {counts.total()}: {parts}."


def bad_item(bad: "Arrival") -> None:
    from admin.actions.validate import describe

    note(f"{bad.record.position}: {describe(bad.event, values=False)}")


def drift_as_lines(
    findings: Iterator[dict[str, Any]], found: Counter[str], counts: Counter[str]
) -> None:
    for each in findings:
        sides = {"Talent": each["talent_version"], "PIN": each["pin_version"]}
        versions = ", ".join(f"{side} v{at}" for side, at in sides.items() if at is not None)
        line = f"{each['drift']:8} {each['aggregate_type']:6} {each['external_id']}  {versions}"
        say(f"{line}  {', '.join(each['fields'])}".rstrip())
    say(items_read(counts))
    kinds = ", ".join(
        f"{kind} {found[kind]}" for kind in _DRIFT_KINDS if kind != "ahead" or found[kind]
    )
    say(f"Drift: {kinds}." if found else "No drift.")


def drift_as_json(
    findings: Iterator[dict[str, Any]], found: Counter[str], counts: Counter[str]
) -> None:
    """One document, written as it goes: there may be a million findings."""
    print('{"items": [', end="")
    for index, each in enumerate(findings):
        print(",\n" if index else "\n", json.dumps(each), end="")
    totals = {"read": counts.total(), "bad": counts["bad"]} | {k: found[k] for k in _DRIFT_KINDS}
    print(f'\n], "counts": {json.dumps(totals)}}}')
