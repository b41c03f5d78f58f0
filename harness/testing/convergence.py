"""`assert_converges`."""

from collections.abc import Mapping
from typing import Any

from harness import api
from harness.analysis.checks import judge_checks
from harness.reporting.cell_facts import errors_of, figure_lines


def assert_converges(
    model: Any,
    data: Any,
    *,
    metric: str,
    epochs: int,
    at_least: float | None = None,
    at_most: float | None = None,
    optimizer: Any = "adam",
    learning_rate: Any = 0.001,
    batch_size: Any = 32,
    seeds: int = 5,
    min_converged: float = 1.0,
    task: Mapping[str, Any] | None = None,
    **options: Any,
) -> api.Result:
    """Fails, with the measured figures, unless the model meets the bound within `epochs`.

    `model` is `build(input_shape, outputs)` or a list of layers. `data` and `task` are a suite's
    `[task]`. `min_converged` is the share of seeds. Further keywords go to `harness.run`.
    """
    __tracebackhide__ = True
    axes = {"optimizer": optimizer, "learning_rate": learning_rate, "batch_size": batch_size}
    suite = {
        "task": {"data": data, **(task or {})},
        "models": {"model": {"layers": model} if isinstance(model, list) else model},
        "matrix": axes | {"epochs": epochs, "seeds": seeds},
        "criterion": {"metric": metric, "at_least": at_least, "at_most": at_most},
        "check": [{"name": "The model converges", "min_converged": min_converged}],
    }
    options = {"timing": False, "quiet": True, **options}
    result = api.run(suite, **options)
    [verdict] = judge_checks(result.raw)
    if not (verdict.holds and result.passed):
        cells = result.raw.cells
        lines = [*errors_of(result.raw, cells), verdict.evidence, *figure_lines(result.raw, cells)]
        raise AssertionError("\n".join(lines))
    return result
