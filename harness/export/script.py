"""Writing a trial out as a plain Keras script, with the rows that it trains on.

The script shuffles, scales and scores with the source of the engines' own functions.
"""

import dataclasses
import inspect
import keyword
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from harness.data.dataset import Scaling, Split
from harness.data.words import SparseRows, entries_of
from harness.export.manifest import CODE_FOLDER, MODEL_FILE, ROWS_FILE, SCRIPT_FILE, SCRIPT_FOLDER
from harness.results.public_paths import PublicPaths, is_hidden
from harness.suite.cells import Cell
from harness.suite.fields import PATH_ARGUMENTS, Code, Spec, code_name, is_reference, is_spec
from harness.suite.target_names import output_keys
from harness.training import names
from harness.training.known_task import KnownTask
from harness.training.metrics import AdaptedMetric
from harness.training.models.batches import epoch_order
from harness.training.models.blueprint import Blueprint
from harness.training.models.optimizers import rate_of, settings_of
from harness.training.names import with_own_paths, with_rate
from harness.training.objective import EXACT_METRICS, Objective
from harness.training.own_scoring import path_of_loss
from harness.training.plan import Draw

_REHEARSED_ROWS = 64

_SCRIPT = '''\
"""Trains the exported model again, with Keras and NumPy alone."""

{imports}from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np

SEED, EPOCHS, BATCH_SIZE = {seed}, {epochs}, {batch_size}
HERE = Path(__file__).resolve().parent
Array = np.ndarray


{own}{borrowed}

if not (HERE / "data.npz").is_file():
    raise SystemExit(
        "data.npz is missing: an export holds the rows of your data only on request. "
        "Export the model again with --with-data, or from Python with with_data=True."
    )

# The training rows come first. Labels are as the loss takes them.
data = dict(np.load(HERE / "data.npz"))
train, validation = np.split(np.arange({all_rows}), [{train_rows}])


def batch(rows):
{prepare}
    return {inputs}, {labels}


def batches():
    for epoch in range(EPOCHS):
        order = {order}
        for start in range(0, len(order), BATCH_SIZE):
            yield batch(order[start : start + BATCH_SIZE])


{policy}keras.utils.set_random_seed(SEED)
{model}
model.compile(
    optimizer={optimizer},
    loss={loss},
    metrics={metrics},{settings}
)
model.optimizer.build(model.trainable_variables)
{folders}model.fit(
    batches(),
    steps_per_epoch=-(-len(train) // BATCH_SIZE),
    epochs=EPOCHS,
    shuffle=False,
    validation_data=batch(validation)[:2],
    validation_batch_size=BATCH_SIZE,{callbacks}
    verbose=2,
)
scores = model.evaluate(*batch(validation)[:2], BATCH_SIZE, verbose=0, return_dict=True)
{units}print("val_loss", scores["loss"]{factor})
model.save_weights(HERE / "retrained.weights.h5")
'''

_OWN = f"""\
def own(file, name):
    sys.path.insert(0, str(HERE.parent / "{CODE_FOLDER}"))
    module = file.removesuffix(".py").replace("/", ".")
    return getattr(importlib.import_module(module), name)


"""


class NoScriptError(Exception):
    """The message says why no script can be written."""


class _Source(str):
    """Code that stands among the user's values."""


def write_script(
    blueprint: Blueprint,
    cell: Cell,
    draw: Draw,
    epochs: int,
    out: Path,
    rehearsal: Path,
    reference: Callable[[Code], str | None],
) -> None:
    """Writes the script into the export `out`, and a short form of it into `rehearsal`.

    The short form trains for one epoch on a few rows, and is given `own` by whoever runs it.
    """
    plan, split = blueprint.plan, draw.split
    if not isinstance(blueprint.task, KnownTask) or blueprint.source.spec.train:
        raise NoScriptError("your own project is the script, with the settings of this cell")
    if plan.stream:
        raise NoScriptError("the data is streamed")
    writer = _Writer(blueprint, cell, split, reference, PublicPaths(plan.suite, plan.folder))
    script = writer.script(epochs)
    if writer.starts_from_file and not (out / MODEL_FILE).is_file():
        raise NoScriptError("the model's builder is in no file")
    writer.save(script, out / SCRIPT_FOLDER)
    # The rows may be private, and an export is made to be shared.
    (out / SCRIPT_FOLDER / ".gitignore").write_text(f"{ROWS_FILE}\n")
    few = dataclasses.replace(
        split, train=split.train[:_REHEARSED_ROWS], validation=split.validation[:_REHEARSED_ROWS]
    )
    writer = _Writer(blueprint, cell, few, reference, rehearsal)
    writer.save(writer.script(1), rehearsal)


class _Writer:
    """Every value of the user's goes through `repr`, so that it stays a value."""

    def __init__(
        self,
        blueprint: Blueprint,
        cell: Cell,
        split: Split,
        reference: Callable[[Code], str | None],
        paths: PublicPaths | Path,
    ) -> None:
        """Takes in `paths` what makes paths public, or for a rehearsal the callbacks' folder."""
        self._paths = paths
        self._blueprint = blueprint
        self._plan = blueprint.plan
        self._cell = cell
        assert isinstance(blueprint.task, KnownTask)
        self._task = blueprint.task
        self._split = split
        self._reference = reference
        self._uses_own_code = False
        self._borrowed: list[Any] = [Scaling, epoch_order]
        self.starts_from_file = False
        self.arrays: dict[str, Any] = {}

    def save(self, script: str, folder: Path) -> None:
        folder.mkdir()
        (folder / SCRIPT_FILE).write_text(script, encoding="utf-8")
        np.savez(folder / ROWS_FILE, allow_pickle=False, **self.arrays)
        if self.starts_from_file:
            self._blueprint.source.build(self._split.seed).save(folder / "start.keras")

    def script(self, epochs: int) -> str:
        task, split, dataset = self._task, self._split, self._plan.dataset
        objectives, rows = task.objectives, np.concatenate([split.train, split.validation])
        true = {name: each.target.values[rows] for name, each in objectives.items()}
        labels = [
            self._by_output(
                self._saved(f"{word}{place if len(true) > 1 else ''}", values) + "[rows]"
                for place, values in enumerate(task.layout.unpack(part).values())
            )
            for word, part in zip(
                ("y", "weights"), task.batches.labels(true, split, True), strict=False
            )
        ]
        ordered = [objectives[name] for name in task.layout.places]
        count = len(dataset.inputs)
        variables = [f"x{index}" if count > 1 else "x" for index in range(count)]
        specs = [self._callback(spec) for spec in self._plan.suite.callback]
        callbacks = ", ".join(self._object("callback", spec) for spec in specs)
        logs = [spec.arguments["filename"] for spec in specs if "filename" in spec.arguments]
        policy, scaled = (
            self._blueprint.source.spec.dtype_policy,
            len(true) == 1 and ordered[0].is_scaled,
        )
        settings = {key: repr(value) for key, value in self._blueprint.settings.items()}
        if any(each.weight != 1 for each in ordered):
            settings["loss_weights"] = self._to_compile([repr(each.weight) for each in ordered])
        parts = {
            "prepare": "\n".join(self._prepare(v, i, rows) for i, v in enumerate(variables)),
            "inputs": _spell(dataset.arrange(variables)),
            "order": "epoch_order(train, SEED, epoch)" if self._blueprint.shuffles else "train",
            "labels": ", ".join(labels),
            "policy": f"keras.config.set_dtype_policy({policy!r})\n" if policy else "",
            "model": self._model(),
            "optimizer": "model.optimizer" if self._keeps_optimizer else self._optimizer(),
            "loss": self._to_compile(list(map(self._loss, ordered))),
            "metrics": self._to_compile(list(map(self._metrics, ordered))),
            "settings": "".join(f"\n    {key}={value}," for key, value in settings.items()),
            "callbacks": f"\n    callbacks=[{callbacks}]," if callbacks else "",
            "folders": "".join(
                f"Path({log!r}).parent.mkdir(parents=True, exist_ok=True)\n"
                for log in logs
                if "://" not in log
            ),
            "units": "# The target is standardised, and Keras's loss with it.\n" * scaled,
            "factor": f" * {ordered[0].loss_factor(split)!r}" * scaled,
        }
        return _SCRIPT.format(
            imports="import importlib\nimport sys\n" * self._uses_own_code,
            own=_OWN * (self._uses_own_code and isinstance(self._paths, PublicPaths)),
            borrowed="\n\n".join(map(inspect.getsource, dict.fromkeys(self._borrowed))),
            seed=split.seed,
            epochs=epochs,
            batch_size=min(self._cell.batch_size, len(split.train)),
            all_rows=len(rows),
            train_rows=len(split.train),
            **parts,
        )

    def _by_output(self, texts: Iterable[str]) -> str:
        """Returns code for a value of each output, in the outputs' structure."""
        layout = self._task.layout
        return _spell(layout.pack(dict(zip(layout.places, texts, strict=True))))

    def _to_compile(self, texts: list[str]) -> str:
        return self._by_output(texts) if len(texts) > 1 else texts[0]

    def _loss(self, objective: Objective) -> str:
        spec = objective.loss_spec
        if not (objective.keeps_loss and spec.is_custom):
            return self._object("loss", Spec(**dict(spec) | objective.loss_settings()))
        if self.starts_from_file:
            raise NoScriptError("the loss is the builder's, and that is in no file")
        given = self._blueprint.source.build(self._split.seed).loss
        path = path_of_loss(given, self._task.layout, objective.name)
        return "model.loss" + "".join(f"[{step!r}]" for step in path)

    def _metrics(self, objective: Objective) -> str:
        metrics = (self._metric(objective, spec) for spec in objective.metric_specs)
        return "[\n" + "".join(f"        {metric},\n" for metric in metrics if metric) + "    ]"

    def _callback(self, spec: Spec) -> Spec:
        """Lets it write in the working folder where the suite names a place outside the project."""

        def moved(path: str) -> str:
            if isinstance(self._paths, Path):
                return str(self._paths / Path(path).name)
            public = self._paths.text(path)
            return Path(path).name if is_hidden(public) else public

        own = with_own_paths(spec, "retrained").arguments
        return Spec(**dict(spec) | {key: moved(own[key]) for key in PATH_ARGUMENTS if key in own})

    def _literal(self, value: Any) -> str:
        if isinstance(value, _Source):
            return value
        value = str(value) if isinstance(value, Path) else value
        return repr(self._paths.within(value) if isinstance(self._paths, PublicPaths) else value)

    def _saved(self, name: str, values: Any) -> str:
        """Puts an array beside the script, and returns the code that reads it."""
        self.arrays[name] = values
        return f'data["{name}"]'

    def _prepare(self, variable: str, index: int, rows: Any) -> str:
        raw = self._saved(variable, self._plan.dataset.inputs[index][rows])
        scaling = ", ".join(
            f"{name}={self._saved(f'{variable}_{name}', value)}"
            for name, value in vars(self._task.inputs.scalings(self._split)[index]).items()
            if value is not None
        )
        lines = [f"    {variable} = Scaling({scaling}).apply({raw}[rows])"]
        for number, words in enumerate(self._split.words(self._plan.dataset, rows)):
            self._borrowed += [entries_of, SparseRows]
            parts = (self._saved(f"words{number}_{k}", value) for k, value in vars(words).items())
            lines.append(f"    {variable} = SparseRows({', '.join(parts)}).after({variable}, rows)")
        return "\n".join(lines)

    def _model(self) -> str:
        spec, dataset = self._blueprint.source.spec, self._plan.dataset
        shape = dataset.input_shapes
        if spec.layers:
            layers = [f"keras.Input({shape!r})", *(self._object("layer", s) for s in spec.layers)]
            code = "model = keras.Sequential([\n" + "".join(f"    {s},\n" for s in layers) + "])"
            return code + self._heads() if len(dataset.targets) > 1 else code
        if isinstance(spec.builder, str):
            return self._built(spec.builder)
        if self._keeps_optimizer:
            raise NoScriptError("the optimizer is the builder's, and that is in no file")
        self.starts_from_file = True
        known = ", ".join(f"{c.rpartition(':')[2]!r}: {self._own(c)}" for c in spec.custom_objects)
        return (
            "# The trial's first weights. Dropout will draw other masks than the trial's.\n"
            f'model = keras.saving.load_model(HERE / "start.keras", {{{known}}}, compile=False)'
        )

    def _built(self, function: str) -> str:
        builder, cell, dataset = self._blueprint.source.builder, self._cell, self._plan.dataset
        assert builder is not None
        named = "optimizer" in builder.axes and "optimizer" not in cell.own
        axes = settings_of(cell, _Source(self._optimizer()) if named else None)
        first, given = builder.arguments(dataset.input_shapes, dataset.units, axes)
        if "hp" in given and "hp" not in cell.model.arguments:
            raise NoScriptError("the builder needs KerasTuner")
        arguments = [*map(self._literal, first)]
        arguments += (_keyword(key, self._literal(value)) for key, value in given.items())
        lines = [f"model = {self._own(function)}({', '.join(arguments)})"]
        if builder.returns_several:
            lines.append(
                "[model] = [m for m in keras.tree.flatten(model) if getattr(m, 'compiled', 0)]"
            )
        if (
            self._keeps_optimizer
            and not named
            and "learning_rate" not in (*cell.own, *builder.axes)
        ):
            lines.append(f"model.optimizer.learning_rate = {cell.learning_rate!r}")
        return "\n".join([*lines, "if not model.built:\n    model(batch(train[:4])[0])"])

    @property
    def _keeps_optimizer(self) -> bool:
        """Tells whether the model comes with the optimizer that it is to train with."""
        settled = "optimizer" in (*self._cell.own, *self._blueprint.source.axes)
        return settled and self._blueprint.compiled_with is not None

    def _optimizer(self) -> str:
        cell = self._cell
        rate: Any = cell.learning_rate
        by_builder = "learning_rate" in self._blueprint.source.axes and not self._keeps_optimizer
        if ("learning_rate" in cell.own or by_builder) and not cell.is_scheduled:
            rate = rate_of(self._blueprint.compiled_model(cell, self._split).optimizer)
        if not isinstance(rate, float):
            raise NoScriptError("the suite's optimizer follows the builder's schedule")
        return self._object("optimizer", with_rate(cell.optimizer, rate))

    def _heads(self) -> str:
        targets = self._plan.dataset.targets
        heads = "".join(
            f"    {key!r}: keras.layers.Dense({targets[name].units}, "
            f"{targets[name].activation!r})(trunk),\n"
            for name, key in output_keys(targets).items()
        )
        return (
            "\ntrunk = keras.layers.Flatten()(model.outputs[0])\n"
            f"model = keras.Model(model.inputs[0], {{\n{heads}}})"
        )

    def _metric(self, objective: Objective, spec: Spec) -> str | None:
        """Returns None for a metric that only the builder can make, or that Keras has not."""
        if objective.keeps_metrics and spec.is_custom:
            return None
        if spec.label in EXACT_METRICS:
            curve = {"auc": "ROC", "pr_auc": "PR"}[spec.label]
            logits = objective.output.meaning == "logits"
            settings = f"curve={curve!r}, name={spec.label!r}, from_logits={logits}"
            if objective.target.kind == "multilabel":
                settings += f", multi_label=True, num_labels={objective.output.units}"
            elif objective.output.units > 1:
                return None
            return f"keras.metrics.AUC({settings})"
        metric = self._object("metric", objective.spelt_out(spec))
        _, adapters = objective.unadapted(spec)
        places = list(self._task.layout.places)
        y = f"y{places.index(objective.name)}" if len(places) > 1 else "y"
        values = zip(
            (f"{y}_offset", f"{y}_scale"), objective.unit_values(self._split), strict=False
        )
        units = ", ".join(self._saved(*each) for each in values)
        if not (adapters or units):
            return metric
        self._borrowed += [AdaptedMetric, *adapters]
        steps = ", ".join(adapter.__name__ for adapter in adapters)
        return f"AdaptedMetric({metric}, [{steps}], [{units}])"

    def _own(self, code: Code) -> str:
        reference = self._reference(code)
        if reference is None:
            raise NoScriptError(f"{Spec(type=code).name} was given in Python, and is in no file")
        self._uses_own_code = True
        file, _, name = reference.rpartition(":")
        return f"own({file!r}, {name!r})"

    def _object(self, noun: str, spec: Spec) -> str:
        maker = names.find(noun, spec, self._plan.folder)
        if not isinstance(spec.type, str) or ":" in spec.type:
            called = self._own(spec.type)
        else:
            called = f"{names.module_name(noun)}.{code_name(maker)}"
        arguments = [_keyword(k, self._value(k, v)) for k, v in spec.arguments.items()]
        if inspect.isfunction(maker) and noun == "metric":
            return f"keras.metrics.MeanMetricWrapper({', '.join([called, *arguments])})"
        if inspect.isfunction(maker) and noun == "loss":
            bound = f"lambda true, given: {called}({', '.join(['true', 'given', *arguments])})"
            return bound if arguments else called
        is_instance = not (inspect.isclass(maker) or inspect.isfunction(maker))
        if spec.is_custom and is_instance and not arguments:
            return called
        return f"{called}({', '.join(arguments)})"

    def _value(self, key: str, value: Any) -> str:
        if isinstance(value, list):
            return f"[{', '.join(self._value(key, item) for item in value)}]"
        if is_reference(value):
            return self._own(value)
        if is_spec(value):
            return self._object(names.family_of(key), Spec(**value))
        if not isinstance(value, str | int | float | dict | tuple | None):
            raise NoScriptError(f"{key} was given in Python, and is in no file")
        return self._literal(value)


def _keyword(key: str, value: str) -> str:
    plain = key.isidentifier() and not keyword.iskeyword(key)
    return f"{key}={value}" if plain else f"**{{{key!r}: {value}}}"


def _spell(variables: Any) -> str:
    """Returns variables' names in the structure that the model takes."""
    if isinstance(variables, dict):
        return "{" + ", ".join(f"{key!r}: {name}" for key, name in variables.items()) + "}"
    return variables if isinstance(variables, str) else f"({', '.join(variables)},)"
