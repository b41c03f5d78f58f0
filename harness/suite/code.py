"""Which of the user's code takes part in a cell, and so which cells may share a process."""

from typing import NamedTuple

from harness.suite.cells import Cell
from harness.suite.fields import code_in
from harness.suite.schema import ModelSpec, Suite


class Scope(NamedTuple):
    """The labels of a cell's model and optimizer, each only where it is the user's own.

    The user's code may set any global, so a process that has run some serves that scope alone.
    """

    model: str = ""
    optimizer: str = ""


def shared_code(suite: Suite) -> list[object]:
    """Returns the code that takes part in every cell, with the loader first."""
    task = suite.task
    loader = [task.data] if task.is_loader else []
    return [*loader, *code_in([task.loss, task.metrics, suite.callback])]


def model_code(model: ModelSpec) -> list[object]:
    functions = [code for code in (model.builder, model.train) if code is not None]
    return [*functions, *model.custom_objects, *code_in(model.layers)]


def code_of(suite: Suite, cell: Cell) -> list[object]:
    """Returns all of a cell's code, in the order in which a worker imports it."""
    model = model_code(suite.models[cell.model.name])
    return [*shared_code(suite), *code_in(cell.optimizer), *model, *code_in(cell.model.arguments)]


def all_code(suite: Suite) -> list[object]:
    models = (code for model in suite.models.values() for code in model_code(model))
    axes = [suite.matrix.optimizer, *(block.optimizer for block in suite.matrix.include)]
    arguments = [model.arguments for model in suite.models.values()]
    return [*shared_code(suite), *models, *code_in([axes, arguments])]


def is_own(model: ModelSpec) -> bool:
    """Tells whether the model is more than its table says."""
    return bool(model.file or model_code(model))


def scope_of(suite: Suite, cell: Cell) -> Scope | None:
    """Returns None for a cell that is all Keras's own."""
    scope = Scope(
        cell.model.label if is_own(suite.models[cell.model.name]) else "",
        cell.optimizer.label if cell.optimizer.is_custom else "",
    )
    return scope if any(scope) or shared_code(suite) else None
