"""Building a suite's model from layers, a builder or a file, with one seed's weights."""

import copy
import hashlib
import inspect
import io
import random
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import (
    AbstractContextManager,
    contextmanager,
    nullcontext,
    redirect_stdout,
    suppress,
)
from functools import cached_property
from pathlib import Path
from typing import Any

import keras
import numpy as np

from harness.common.patching import around
from harness.data.custom import CustomData
from harness.data.dataset import Array
from harness.data.nested import mapped
from harness.errors import InputError, MissingAxisError, blamed_on
from harness.suite.cells import KERAS_BATCH_SIZE, Cell, Variant
from harness.suite.fields import OWN, code_name
from harness.suite.loading import MAX_PARAMETERS
from harness.training import names
from harness.training.backends.adapter import tensors
from harness.training.models.calling import AXES, Builder
from harness.training.models.optimizers import apply_axes, own_optimizers, rate_of, settings_of
from harness.training.models.outputs import with_heads
from harness.training.models.structure import (
    held_optimizers,
    learning_weights,
    overrides,
    summarise_layers,
    walk,
)
from harness.training.plan import Plan
from harness.usercode.importing import locate, own_modules


def values_of(variables: list[keras.Variable]) -> list[Array]:
    return [variable.numpy() for variable in variables]


def digest_of(variables: Iterable[keras.Variable]) -> str:
    found = hashlib.sha256()
    for value in values_of(list(variables)):
        found.update(np.asarray(value).tobytes())
    return found.hexdigest()


def after_each_compile(
    act: Callable[[keras.Model, dict[str, Any]], None],
) -> AbstractContextManager[None]:
    """Passes on each model that Keras compiles, with the arguments, which no attribute tells."""

    def compiling(original: Any, model: keras.Model, *arguments: Any, **keywords: Any) -> None:
        original(model, *arguments, **keywords)
        given = inspect.signature(original).bind(model, *arguments, **keywords).arguments
        act(model, {name: value for name, value in given.items() if value is not model})

    return around(keras.Model, "compile", compiling)


class ModelSource:
    """Builds one variant of a model, as often as asked."""

    def __init__(self, plan: Plan, variant: Variant, example: Any, quiet: bool = False) -> None:
        """A model that comes unbuilt is built for inputs like `example`, unless that is None."""
        self.spec = plan.suite.models[variant.name]
        self.place = f"models.{variant.name}"
        self._plan = plan
        self._example = example
        self.builder = None
        reloaded = plan.dataset.reloaded if isinstance(plan.dataset, CustomData) else None
        self._has_pipelines = bool(reloaded and reloaded.pipelines)
        self._has_built = quiet
        self._compiled: dict[int, dict[str, Any]] = {}
        self._shared_layers: list[tuple[keras.Layer, bool]] = []
        self._shared_optimizers: list[keras.Optimizer] = []
        self._shared: list[tuple[keras.Variable, Array]] = []
        with blamed_on(f"{self.place}.builder"):
            if self.spec.builder is not None:
                function = names.resolve(self.spec.builder, plan.folder)
                self.builder = Builder(function, variant.arguments)
        self.axes = self.builder.axes if self.builder else []

    def refuse_absurd_size(self) -> None:
        """Judges by shapes, before memory is taken. Only Keras's own layers can be tried so."""
        if self.spec.is_custom:
            return
        with keras.StatelessScope(initialize_variables=False):
            model = self._from_layers()
        sizes = {
            "parameters": model.count_params(),
            "values a row in one layer": max(layer.values for layer in summarise_layers(model)),
        }
        for what, count in sizes.items():
            if count > MAX_PARAMETERS:
                raise InputError(
                    f"{self.place}: has {count:,} {what}, over the limit of {MAX_PARAMETERS:,}. "
                    "Make it smaller."
                )

    def build(self, seed: int, cell: Cell | None = None) -> keras.Model:
        """Returns what a plain script builds after `keras.utils.set_random_seed(seed)`.

        A model that comes compiled has the cell's optimizer and rate. With no cell, a builder
        gets only the settings that it has no default for.
        """
        for variable, value in self._shared:
            variable.assign(value)
        for layer, trainable in self._shared_layers:
            layer.trainable = trainable
        axes = self._axes_of(cell)
        self._compiled.clear()
        with self._own_policy(clear_session=True):
            with after_each_compile(lambda model, given: self._compiled.update({id(model): given})):
                model = self._construct(seed, axes)
            with blamed_on(self.place):
                for name, held in held_optimizers(model).items():
                    if any(held is shared for shared in self._shared_optimizers):
                        setattr(model, name, copy.deepcopy(held))
                # A pipeline's rows may differ in their shape, which only `fit` sees.
                if not (cell and self._has_pipelines):
                    self._complete(model)
                if cell and model.compiled:
                    applied = [axis for axis in self.axes if axis in axes]
                    apply_axes(model, self.compiled_with(model), cell, applied, self._plan.folder)
        return model

    def _complete(self, model: keras.Model) -> None:
        if model.built or self._example is None:
            return
        if not isinstance(self._plan.dataset, CustomData):
            model(tensors(self._example))
        else:
            self.outputs_of(model)

    def outputs_of(self, model: keras.Model) -> int:
        """Counts the model's outputs, and builds it. No operation runs, so no state moves."""
        # Only its own steps may know what its `call` takes, if it has one.
        with suppress(Exception), warnings.catch_warnings(action="ignore"):
            if hasattr(model, "output") or overrides(model, ["call"]):
                given = getattr(model, "output", None)
                outputs = model(mapped(_symbolic, self._example)) if given is None else given
                return len(keras.tree.flatten(outputs))
        return 0

    def _axes_of(self, cell: Cell | None) -> dict[str, Any]:
        """Returns the settings that the builder is to get."""
        if not (self.builder and self.axes):
            return {}
        required = [axis for axis in self.axes if axis in self.builder.required]
        if cell is None:
            sizes = (size for size in self._plan.suite.matrix.batch_size if size != OWN)
            stand_ins = keras.optimizers.SGD(), 0.01, next(sizes, KERAS_BATCH_SIZE)
            return {axis: stand_ins[AXES.index(axis)] for axis in required}
        for axis in set(required) & set(cell.own) - {"batch_size"}:
            raise MissingAxisError(
                f"matrix.{axis} is missing. Add it: the builder of {self.place} has no default."
            )
        if "optimizer" not in self.axes or "optimizer" in cell.own:
            return settings_of(cell, None)
        rate = self._own_rate if "learning_rate" in cell.own else cell.learning_rate
        return settings_of(cell, names.make_optimizer(cell.optimizer, rate, self._plan.folder))

    @cached_property
    def _own_rate(self) -> Any:
        """Returns None where the builder has no optimizer of its own."""
        if self.builder is None or "optimizer" in self.builder.required:
            return None
        model = self.build(seed=0)
        return next(map(rate_of, own_optimizers(model, self.compiled_with(model)).values()), None)

    def compiled_with(self, model: keras.Model) -> dict[str, Any]:
        """Returns what Keras's `compile` was given for the model that was built last."""
        return self._compiled.get(id(model), {})

    def note_shared(self, model: keras.Model, other: keras.Model) -> bool:
        """Makes each build reset what these two have in common, such as a module's own layers.

        Returns whether that includes weights that train.
        """
        if model is other:
            raise InputError(
                "its builder gives the same model each time, so one trial would start from "
                "another's training. Make and compile the model inside the builder."
            )
        ours, theirs = ([*walk(each, lambda _: True)] for each in (model, other))
        self._shared_layers = [(x, x.trainable) for x in ours if any(x is y for y in theirs)]
        others = set(map(id, [*other.variables, *held_optimizers(other).values()]))
        shared = [variable for variable in model.variables if id(variable) in others]
        self._shared = list(zip(shared, values_of(shared), strict=True))
        self._shared_optimizers = [o for o in held_optimizers(model).values() if id(o) in others]
        return bool(set(map(id, shared)) & set(map(id, model.trainable_weights)))

    def initial_values(self, seed: int) -> list[Array]:
        """Returns the values of `build(seed).variables`, which include Dropout's generator."""
        if self._draws_from_python:
            return self._drawn_from_python(seed)
        return values_of(self.build(seed).variables)

    def _drawn_from_python(self, seed: int) -> list[Array]:
        """Seeds `random` alone, from which Keras's layers take their seeds.

        Seeding TensorFlow too would empty its cache of kernels and programs, and double the cost.
        That cache keeps a kernel for each name, so the layers get the same names each time.
        """
        random.seed(seed)
        with self._own_policy(clear_session=False):
            return values_of(self._from_layers(same_names=True).variables)

    @cached_property
    def _draws_from_python(self) -> bool:
        return not self.spec.is_custom and all(
            map(np.array_equal, self._drawn_from_python(1), values_of(self.build(1).variables))
        )

    @cached_property
    def _names_in_use(self) -> dict[str, int]:
        """Returns the highest number after each name that a layer in the user's modules has."""
        modules = (vars(sys.modules[name]) for name in own_modules()) if self.builder else ()
        held = (x for values in modules for x in values.values() if isinstance(x, keras.Layer))
        names = {inner.name for layer in held for inner in walk(layer, lambda _: True)}
        parts = filter(None, (re.fullmatch(r"(.*?)(?:_(\d{1,4}))?", name) for name in names))
        return dict(sorted((found[1], int(found[2] or 0)) for found in parts))

    @contextmanager
    def _own_policy(self, clear_session: bool) -> Iterator[None]:
        # The user's modules may have set a policy when they were imported.
        policy = keras.config.dtype_policy()
        if clear_session:
            # Layers' numbered names order the graph's operations, and so could change rounding.
            keras.backend.clear_session(free_memory=False)
            for prefix, number in self._names_in_use.items():
                while keras.backend.get_uid(prefix) <= number:
                    pass
        try:
            with blamed_on(f"{self.place}.dtype_policy"):
                keras.config.set_dtype_policy(self.spec.dtype_policy or policy)
            yield
        finally:
            keras.config.set_dtype_policy(policy)

    def _construct(self, seed: int, axes: dict[str, Any]) -> keras.Model:
        if self.spec.file is not None:
            with blamed_on(f"{self.place}.file"):
                return self._from_file(seed)
        keras.utils.set_random_seed(seed)
        if self.builder is None:
            return self._from_layers()
        dataset = self._plan.dataset
        # What a builder prints, such as a summary, is shown once.
        output = redirect_stdout(io.StringIO()) if self._has_built else nullcontext()
        self._has_built = True
        with blamed_on(f"{self.place}.builder"), output:
            return self.builder(dataset.input_shapes, dataset.units, axes)

    def _from_layers(self, same_names: bool = False) -> keras.Model:
        dataset = self._plan.dataset
        if len(dataset.row_shapes) > 1 or dataset.input_names:
            raise InputError(f"{self.place}: the data has several inputs. Use a builder.")
        [shape] = dataset.row_shapes
        layers = []
        for index, spec in enumerate(self.spec.layers or []):
            with blamed_on(f"{self.place}.layers[{index}]"):
                layers.append(names.create("layer", spec, self._plan.folder))
            if same_names:
                layers[-1].name = f"layer_{index}"
        flow = inputs = keras.Input(shape)
        for index, layer in enumerate(layers):
            with blamed_on(f"{self.place}.layers[{index}]"):
                flow = layer(flow)
        if len(dataset.targets) > 1:
            flow = with_heads(flow, dataset.targets)
        return keras.Model(inputs, flow)

    def _from_file(self, seed: int) -> keras.Model:
        """Loads it anew, since a vocabulary or an adapted Normalization is more than weights."""
        own = [names.resolve(code, self._plan.folder) for code in self.spec.custom_objects]
        model = self._load(own)
        keras.utils.set_random_seed(seed)
        config = keras.saving.serialize_keras_object(model)
        drawn = keras.saving.deserialize_keras_object(
            config, {code_name(each): each for each in own}
        )
        # A frozen layer would never learn its weights again.
        kept = set(map(id, model.weights))
        if not self.spec.keep_weights:
            kept -= learning_weights(model)
        for variable, new in zip(model.variables, drawn.variables, strict=True):
            if id(variable) not in kept:
                variable.assign(new)
        return model

    def _load(self, custom_objects: list[Any]) -> keras.Model:
        path = locate(self._plan.folder / str(self.spec.file))
        if path.suffix != ".keras" or not path.is_file():
            raise InputError(f"no .keras file {self.spec.file}. Paths are relative to the suite.")
        return load_saved(path, custom_objects, 'Name it: custom_objects = ["file.py:Class"].')


def _symbolic(values: Array) -> keras.KerasTensor:
    return keras.KerasTensor(
        (None, *values.shape[1:]), "string" if values.dtype == object else values.dtype
    )


def load_saved(path: Path, custom_objects: list[Any], remedy: str) -> keras.Model:
    """Loads a model in safe mode. `remedy` says how to give a class that the file needs."""
    known = {code_name(each): each for each in custom_objects}
    try:
        return keras.saving.load_model(path, known, compile=False, safe_mode=True)
    except (TypeError, ValueError) as error:
        # Keras tells these two from its other failures by the message alone.
        if "Could not locate" in str(error):
            raise InputError(f"holds a class of your own. {remedy}") from error
        if "safe_mode" in str(error):
            raise InputError(
                "holds a Lambda layer's code, which safe mode refuses. Use a builder in a file."
            ) from error
        raise
