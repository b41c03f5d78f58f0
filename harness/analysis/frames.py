"""Results as DataFrames, and DataFrames as CSV in which a spreadsheet finds no formula to run."""

import re
from typing import Any

import pandas as pd

from harness.analysis.overview import Overview
from harness.analysis.ranking import restored_epoch
from harness.results.records import Results
from harness.suite.cells import Cell

# A label such as -1 is only a number.
_FORMULA_START = re.compile(r"^(?=[\t\r]|\s*(?:[=@]|[+-](?![\d.]*$)))")


def _axes(cell: Cell) -> dict[str, Any]:
    return {
        "model": cell.model.label,
        "optimizer": cell.optimizer.label,
        "learning_rate": cell.learning_rate,
        "batch_size": cell.batch_size,
    }


def trials_frame(results: Results) -> pd.DataFrame:
    pairs = [(cell, trial) for cell in results.cells for trial in results.by_cell[cell.id]]
    fixed = pd.DataFrame(
        _axes(cell)
        | {
            "seed": trial.seed,
            "status": trial.status.value,
            "epochs_to_target": trial.epochs_to_target,
            "steps_to_target": trial.steps_to_target,
            "engine": trial.engine,
        }
        for cell, trial in pairs
    ).astype({"epochs_to_target": "Int64", "steps_to_target": "Int64"})
    metrics = pd.DataFrame(trial.final for _, trial in pairs)
    rest = pd.DataFrame(
        {"restored_epoch": restored_epoch(results, trial), "cell": cell.id, "error": trial.error}
        for cell, trial in pairs
    ).astype({"restored_epoch": "Int64"})
    return pd.concat([fixed, metrics, rest.dropna(axis="columns", how="all")], axis="columns")


def epochs_frame(results: Results) -> pd.DataFrame:
    return pd.DataFrame(
        {"cell": cell.id, **_axes(cell), "seed": trial.seed, "epoch": epoch}
        | dict(zip(trial.history, values, strict=True))
        for cell in results.cells
        for trial in results.by_cell[cell.id]
        for epoch, values in enumerate(zip(*trial.history.values(), strict=True), start=1)
    )


def cells_frame(results: Results) -> pd.DataFrame:
    overview = Overview(results)
    counts = ("seeds", "converged", "held", "diverged", "errors")
    costs = ("epochs_to_target", "steps_to_target", "step_time_ms", "seconds_to_target")
    return pd.DataFrame(
        {"cell": standing.cell.id, **_axes(standing.cell)}
        | {name: getattr(standing, name) for name in counts + costs}
        | {"tied": tied}
        | standing.final
        for standing, tied in zip(overview.standings, overview.tied, strict=True)
    ).set_index("cell")


def as_csv(frame: pd.DataFrame, float_format: str | None = None) -> str:
    """Puts an apostrophe before any header or text that would be taken for a formula."""
    header = [_FORMULA_START.sub("'", str(name)) for name in frame.columns]
    # Two columns may have one name.
    frame = frame.set_axis([str(place) for place in range(len(header))], axis="columns")
    for place in map(str, frame.select_dtypes("str").columns):
        frame[place] = frame[place].str.replace(_FORMULA_START, "'", regex=True)
    return frame.to_csv(index=False, header=header, float_format=float_format, lineterminator="\n")
