"""A digest of traced TensorFlow steps that is the same wherever they compute the same."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from harness.common.digests import digest
from harness.training.backends.adapter import OTHER_LOGS, RUNS_PYTHON, Batch, Examples
from harness.training.backends.tensorflow_loop import signature_of, traced
from harness.training.models.structure import state_of
from harness.training.plan import Trace

_NAMES = ("shared_name", "debug_name", "config_proto", "token")
"""Attributes that name a thing or a process, and compute nothing."""


def fingerprint(
    model: keras.Model,
    units: list[keras.Variable],
    examples: Examples,
    rows: int | None,
    whole: bool,
) -> Trace:
    def scoring(batch: Batch) -> Any:
        model.reset_metrics()
        return model.test_step(batch)

    def predicting(inputs: Any) -> Any:
        model.optimizer.finalize_variable_values(model.trainable_weights)
        return model.predict_step((inputs,))

    steps = zip(
        (model.train_step, scoring, predicting), examples[: 3 if whole else 1], strict=False
    )
    functions = [traced(step, signature_of(given)) for step, given in steps if given is not None]
    hasher = _Hasher(state_of(model) + units)
    parts = [*map(hasher.of_function, functions)]
    logs = [sorted(function.structured_outputs) for function in functions[:2]]
    others = any(names != sorted(model.get_metrics_result()) for names in logs)
    return dataclasses.replace(
        hasher.trace([parts, logs]), needs_fit=OTHER_LOGS if others else None
    )


def step_fingerprint(function: Any, state: Sequence[keras.Variable]) -> Trace:
    hasher = _Hasher(state)
    return hasher.trace([hasher.of_function(function), list(function.structured_outputs)])


def _settings() -> list[object]:
    """Returns the globals that change rounding, and that the user's code may have set."""
    return [
        tf.config.optimizer.get_jit(),
        sorted(item for item in tf.config.optimizer.get_experimental_options().items() if item[1]),
        tf.config.threading.get_intra_op_parallelism_threads(),
        tf.config.experimental.tensor_float_32_execution_enabled(),
    ]


def _hash(parts: object) -> str:
    return digest(parts if isinstance(parts, bytes) else repr(parts).encode())


def _of_values(tensor: Any) -> object:
    values = np.asarray(tensor)
    content = values.tolist() if values.dtype == object else values.tobytes()
    return values.dtype.name, values.shape, _hash(content)


class _Hasher:
    def __init__(self, state: Sequence[keras.Variable]) -> None:
        self._places = {id(variable.value.handle): place for place, variable in enumerate(state)}
        self._library: dict[str, Any] = {}
        self._called: dict[str, str] = {}
        self.obstacles: list[str] = []
        self.sees_too_little = False

    def trace(self, parts: object) -> Trace:
        obstacle = next(iter(self.obstacles), None)
        return Trace(_hash([parts, _settings()]), "", obstacle, self.sees_too_little)

    def of_function(self, function: Any) -> str:
        graph = function.graph.as_graph_def()
        self._library |= {inner.signature.name: inner for inner in graph.library.function}
        variables = {id(variable.handle): variable for variable in function.variables}
        # The last inputs stand for the captured tensors.
        pairs = zip(reversed(function.captured_inputs), reversed(function.inputs), strict=False)
        captured = [self._of_capture(*pair, variables) for pair in pairs]
        ends = [tensor.name for tensor in (*function.inputs, *function.outputs)]
        return _hash([self._of_nodes(graph.node, [], ends), captured])

    def _of_capture(self, tensor: Any, inside: Any, variables: Mapping[int, Any]) -> object:
        if id(tensor) in self._places:
            return self._places[id(tensor)]
        if id(tensor) in variables:
            self.obstacles.append("its steps use a variable that Keras does not track")
            return _of_values(variables[id(tensor)])
        if tensor.dtype not in (tf.resource, tf.variant):
            return _of_values(tensor)
        # A handle does not tell the types of its table, and wrong ones would end the process.
        for user in inside.consumers():
            if user.type == "LookupTableFindV2":
                types = {"Tkeys": user.get_attr("Tin"), "Tvalues": user.get_attr("Tout")}
                table = tf.raw_ops.LookupTableExportV2(table_handle=tensor, **types)
                return _hash(sorted(zip(*(each.numpy().tolist() for each in table), strict=True)))
        self._cannot_see("its steps use a resource that Keras does not track")
        return None

    def _cannot_see(self, obstacle: str) -> None:
        self.obstacles.append(obstacle)
        self.sees_too_little = True

    def _of_nodes(self, nodes: Sequence[Any], arguments: list[str], ends: Iterable[str]) -> str:
        places = {name: place for place, name in enumerate([*arguments, *(n.name for n in nodes)])}

        def by_position(name: str) -> tuple[bool, int, str]:
            node, _, output = name.removeprefix("^").partition(":")
            return name.startswith("^"), places[node], output

        described: list[object] = [list(map(by_position, ends))]
        for node in nodes:
            self._judge(node)
            inputs = list(map(by_position, node.input))
            waits = sorted(each for each in inputs if each[0])
            attributes = [
                (key, self._of_attribute(node.attr[key]))
                for key in sorted(node.attr)
                if not key.startswith("_") and key not in _NAMES
            ]
            described.append((node.op, [each for each in inputs if not each[0]], waits, attributes))
        return _hash(described)

    def _judge(self, node: Any) -> None:
        if "PyFunc" in node.op:
            self._cannot_see(RUNS_PYTHON)
        elif node.op in ("ReadFile", "Timestamp"):
            self._cannot_see("its steps read a file or the clock")
        elif node.op.startswith(("LookupTableInsert", "LookupTableRemove", "LookupTableImport")):
            self.obstacles.append("its steps change a table that Keras does not track")
        elif "seed2" in node.attr and not node.op.startswith("Cudnn"):
            # Such an operation keeps its generator inside, where no reset reaches.
            self.obstacles.append("its steps draw from tf.random, not from a SeedGenerator")

    def _of_attribute(self, value: Any) -> object:
        functions = [value.func] if value.HasField("func") else value.list.func
        if functions:
            return [self._of_called(function.name) for function in functions]
        content = value.SerializeToString(deterministic=True)
        return _hash(content) if len(content) > 64 else content

    def _of_called(self, name: str) -> str:
        if name not in self._called and name in self._library:
            function = self._library[name]
            arguments = [argument.name for argument in function.signature.input_arg]
            ends = [function.ret[each.name] for each in function.signature.output_arg]
            self._called[name] = self._of_nodes(function.node_def, arguments, ends)
        return self._called.get(name, "")
