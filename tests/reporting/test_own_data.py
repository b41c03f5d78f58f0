"""What reports show of data that is not public."""

import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from handmade import made, reaches
from support import dense, tables

from harness.data.samples import binned, edges_of
from harness.reporting.report import render_report
from harness.results.records import read_results


def patients():
    generator = np.random.default_rng(3)
    age = generator.uniform(20, 80, 200).round(1)
    weight = generator.normal(80, 9, 200).round(1)
    return pd.DataFrame({"age": age, "weight": weight, "bill": 1000 + 37 * age + weight})


def test_own_rows_and_targets_are_drawn_from_counts_and_saved_nowhere(run, tmp_path, store):
    task = {"data": patients(), "target": "bill", "kind": "regression"}
    run(tables(task, layers=[dense(1)]), out=tmp_path, store=store)
    saved = read_results(tmp_path / "suite")
    found = saved.trials[0].predictions
    assert (saved.data.sample, found.rows, found.true, found.predicted) == (None, [], [], [])
    assert saved.data.pairs.columns == ["age", "weight", "target"]
    assert {"pairs.png", "predicted.png"} < {path.name for path in (tmp_path / "suite").iterdir()}
    assert " of 40 rows." in (tmp_path / "suite" / "report.md").read_text(encoding="utf-8")
    with closing(sqlite3.connect(store / "store.sqlite")) as database:
        [(stored,)] = database.execute("SELECT result FROM trials")
    assert '"true":[]' in stored


@pytest.mark.parametrize(("samples", "count"), [(None, 0), (True, 12)])
def test_own_images_are_shown_only_on_request(run, samples, count):
    images = np.random.default_rng(0).integers(0, 256, (80, 8, 8, 1), np.uint8)
    task = {"data": (images, np.arange(80) % 2), "samples": samples}
    assert len(run(tables(task, layers=[{"type": "Flatten"}, dense(1, "sigmoid")])).images) == count


def test_bins_tell_neither_of_a_lone_row_nor_of_the_extremes():
    x = np.array([-731.0, 11, 12, 13, 14, 15, 27, 36, 37, 38, 39, 9041])
    edges = edges_of(x)
    assert edges == [10, 20, 30, 40]
    assert binned(x, x, edges, edges).counts == [[0, 0, 0, 6], [2, 2, 0, 5]]
    alone_in_its_class = (x == 12).astype(int)
    assert binned(x, x, edges, edges, alone_in_its_class).counts == [[0, 0, 0, 5], [2, 2, 0, 5]]


def test_names_that_the_font_lacks_are_numbered_with_a_key():
    results = made(lambda *_: reaches(2), {"seeds": 1}, models={"網": {"layers": [dense(3)]}})
    counted = {"classes": ["猫", "café", "犬 と 鳥"], "class_counts": {"train": [1, 2, 9]}}
    markdown, pictures = render_report(
        results.replace(data=results.data.model_copy(update=counted))
    )
    keys = {picture.file: picture.key for picture in pictures}
    assert keys["classes.png"] == "In the figure: [1] 猫; [2] 犬 と 鳥."
    assert keys["curves.png"] == "In the figure: [1] 網."
    assert "犬 と 鳥" in markdown
