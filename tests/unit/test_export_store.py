"""The store of `verify` gives an export back by aggregate, in the export's order."""

import io
import json
from contextlib import closing

from admin.actions.export_store import ExportStore
from bridge.imports import files
from bridge.imports.export import Export
from runtime.settings import Reading
from tests.support import builders as b


def test_an_aggregate_stands_once_where_its_first_readable_item_does():
    last, middle, first = (f"00000000-0000-4000-8000-00000000000{n}" for n in (1, 2, 3))
    items = [
        b.user(id=last)["Payload"] | {"Version": "unreadable"},
        b.user(2, id=first)["Payload"],
        b.tenant()["Payload"] | {"Id": middle},
        b.user(id=middle)["Payload"],
        b.user(id=last)["Payload"],
        b.user(1, id=first)["Payload"],
    ]
    records = files.records(io.BytesIO(json.dumps(items).encode()), "export")
    with closing(ExportStore()) as store:
        for batch in Export("export", records, Reading()).batches(on_flaw=lambda _: None):
            store.add(batch, keep_records=False)
        [page] = store.pages("User")
    numbers = [(str(key), sorted(each.number for each in found)) for key, found in page.items()]
    assert numbers == [(first, [1, 5]), (middle, [3]), (last, [4])]
