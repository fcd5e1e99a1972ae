"""The garbage collector, tuned for processes that work in batches."""

import gc


def collect_rarely() -> None:
    """Call it once the imports are done.

    By default each batch's few thousand objects set off scans of everything that was imported.
    """
    gc.freeze()
    gc.set_threshold(50_000)
