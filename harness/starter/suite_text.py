"""A suite as commented TOML. Comments hold none of the user's text, which could break out."""

from collections.abc import Mapping
from typing import Any

import tomli_w

from harness.data.findings import figure
from harness.starter.baseline import Baseline
from harness.starter.proposal import Layers

_COMMENTS = {
    "data": "relative to this file",
    "kind": "binary, multiclass or regression",
    "positive": "the class that precision, recall and pr_auc are about",
    "class_weight": "rare classes count for more in training",
    "validation": "the share of rows held out",
    "split_by_time": 'the latest rows validate; or replace this line with split = "random"',
    "split": "time (the latest rows validate), random, or tail (the last rows validate)",
    "scale": "standard, pixels or none; fitted on training rows",
    "drop": "columns left out",
    "categories": "one feature for each value",
    "dates": "each gives a trend and its place in the year and the week",
    "image_size": "height and width",
    "channels": "1 for grey, 3 for colour",
    "seeds": "each draws its own weights, and its own split unless that is fixed",
}
_SPLIT_HINTS = [
    "# If rows are not independent, a random split flatters the scores. Set one of:",
    '# split_by_group = "patient"',
    '# split_by_time = "date"',
]


def _value(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(_pair(key, item) for key, item in value.items())} }}"
    if isinstance(value, list):
        return f"[{', '.join(map(_value, value))}]"
    return tomli_w.dumps({"v": value}).removeprefix("v = ").rstrip("\n")


def _pair(key: str, value: Any) -> str:
    return tomli_w.dumps({key: 0}).removesuffix("0\n") + _value(value)


def _lines(table: Mapping[str, Any]) -> list[str]:
    return [
        _pair(key, value) + (f"  # {_COMMENTS[key]}" if key in _COMMENTS else "")
        for key, value in table.items()
    ]


def suite_text(
    title: str,
    task: Mapping[str, Any],
    scale: str,
    models: Mapping[str, tuple[str, Layers]],
    matrix: Mapping[str, Any],
    baseline: Baseline,
) -> str:
    lines = ["# Written by `harness init`. Its guesses stand here: change any that are wrong."]
    lines += [_pair("title", title), "", "[task]", *_lines(task)]
    if "scale" not in task:
        lines.append(f"# {_pair('scale', scale)}  # the default; standard, pixels or none")
    if "target" in task and "validation" in task and not any("split" in key for key in task):
        lines += _SPLIT_HINTS
    for name, (description, layers) in models.items():
        lines += ["", f"# {description}", f"[models.{name}]", "layers = ["]
        lines += [*(f"  {_value(layer)}," for layer in layers), "]"]
    lines += ["", "# Every model trains with every combination of these.", "[matrix]"]
    lines += _lines(matrix)
    bound = "at_most" if baseline.metric == "mae" else "at_least"
    lines += [
        "",
        f"# When a trial has converged. A linear model scores {figure(baseline.score)}, "
        f"and guessing {figure(baseline.guessing)}.",
        "[criterion]",
        *_lines({"metric": f"val_{baseline.metric}", bound: baseline.bound}),
    ]
    return "\n".join(lines) + "\n"
