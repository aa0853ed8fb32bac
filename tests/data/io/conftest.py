import pytest

import signn_sj as sg


@pytest.fixture
def read(tmp_path):
    """`read_edges` on the text or bytes of each table, saved as files."""

    def read(edges, name="edges.csv", **options):
        for key, text in (("edges", edges), *options.items()):
            if key in ("edges", "labels", "features", "signals"):
                options[key] = tmp_path / (name if key == "edges" else f"{key}.csv")
                options[key].write_bytes(text if isinstance(text, bytes) else text.encode())
        return sg.read_edges(options.pop("edges"), **options)

    return read
