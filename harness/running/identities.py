"""What each trial computes, from which follow its engine, its program and its key in the store."""

import dataclasses
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from harness.common.digests import digest
from harness.data.custom import CustomData
from harness.errors import InputError, located
from harness.results.records import Engine
from harness.running.definitions import Definitions
from harness.running.preflight import Group, Preflight
from harness.running.scheduling import threads_for
from harness.running.store import Store
from harness.suite.cells import Cell
from harness.suite.fields import OWN
from harness.training.plan import ModelFacts, Plan, Trace, setting_of
from harness.workers.dispatch import Workers


@dataclass(frozen=True)
class Identity:
    key: str
    """With the seed and the machine, it names the trial in the store."""
    program: str
    """The same for trials that one traced program computes rightly."""
    engine: Engine
    through_fit: bool
    """Whether the compiled engine has `model.fit` run the epochs."""
    threads: int


class Identities:
    """Works out the identity of each of one suite's trials."""

    def __init__(
        self,
        preflight: Preflight,
        model_facts: dict[Group, ModelFacts],
        definitions: Definitions,
        plan: Plan,
        store: Store,
        cores: int,
    ) -> None:
        """`cores` are those that one trial may use."""
        self._cores = cores
        self._preflight = preflight
        self._model_facts = model_facts
        self._definitions = definitions
        self._plan = plan
        self._store = store
        self._groups = {c.id: group for group, cells in preflight.groups.items() for c in cells}
        self._seeds = {group: dict(enumerate(each.seeds)) for group, each in model_facts.items()}
        self._known: dict[tuple[str, Trace], Identity] = {}
        self._tokens: dict[Group, str] = {}
        self.unkept: dict[str, str] = {}
        """The keys of trials that a finished run must forget, each with the reason."""
        for cell in preflight.loaded.cells:
            self.of(cell, 0)

    def group(self, cell: Cell) -> Group:
        return self._groups[cell.id]

    def facts(self, cell: Cell) -> ModelFacts:
        return self._model_facts[self.group(cell)]

    def with_own_rate(self, cell: Cell) -> Cell:
        """Returns the cell with the rate that was seen, if it leaves that to the project."""
        if "learning_rate" not in cell.own:
            return cell
        rate = self.facts(cell).own_rates[cell.optimizer.label]
        return dataclasses.replace(cell, learning_rate=rate)

    def _of_setting(self, cell: Cell) -> Trace | None:
        facts = self.facts(cell)
        return facts.settings.get(setting_of(cell, facts.axes) or "")

    def trace(self, workers: Workers, cells: Sequence[Cell], seeds: Collection[int]) -> None:
        """Has workers build and trace the user's own models for those seeds that are new."""
        wanted = {}
        for group in dict.fromkeys(map(self.group, cells)):
            new = [seed for seed in seeds if seed not in self._seeds[group]]
            facts = self._model_facts[group]
            # Where Python runs in training anyway, what it reads stands for all seeds.
            if new and group.scope is not None and not self._python_in(facts.seeds[0]):
                wanted[group] = new, facts.seeds[0] if facts.plain else None
        with located(self._preflight.loaded.place):
            for group, (seed, trace) in self._preflight.trace_seeds(workers, wanted):
                self._seeds[group][seed] = trace

    def of(self, cell: Cell, seed: int) -> Identity:
        """`trace` must have been called for the seed."""
        traces = self._seeds[self.group(cell)]
        trace = traces.get(seed) if self.group(cell).scope is not None else None
        if trace is None:
            # Keras's own layers can differ between seeds only by constants drawn from them.
            alike = traces[0].fingerprint == traces[1].fingerprint
            trace = traces[0] if alike else dataclasses.replace(traces[0], fingerprint=str(seed))
        if (cell.id, trace) not in self._known:
            self._known[cell.id, trace] = self._identify(cell, trace)
        return self._known[cell.id, trace]

    def _identify(self, cell: Cell, model: Trace) -> Identity:
        options, facts = self._preflight.options, self.facts(cell)
        optimizer = self._of_setting(cell)
        reason = None if options.engine == "fit" else self._reason_for_fit(cell, model)
        if reason and options.engine == "compiled":
            raise InputError(
                f"{cell.model.label} cannot take the compiled engine: {reason}. Use --engine auto."
            )
        engine: Engine = "fit" if reason or options.engine == "fit" else "compiled"
        computed = [
            *([each.fingerprint, each.start] for each in (model, optimizer) if each),
            facts.batch_sizes.get(cell.batch_size),
        ]
        doubt = self._python_in(facts.seeds[0], model, optimizer)
        if doubt is None and not facts.repeatable:
            doubt = f"{cell.model.label} is built differently each time"
        token = self._token(cell) if doubt else None
        rows = min(cell.batch_size, len(self._preflight.split.train))
        named = self._plan.suite.models[cell.model.name].threads
        threads = named or threads_for(facts.multiplications * rows, self._cores)
        key = digest([self._definitions.of(cell), engine, computed, token, threads])
        if doubt:
            self.unkept[key] = doubt
        program = digest([cell.program, model.fingerprint, optimizer and optimizer.fingerprint])
        through_fit = engine == "compiled" and self._needs_fit(cell, model) is not None
        # Where Python runs in training, only the first seeds have been traced.
        is_traced = engine == "compiled" and not (through_fit and doubt)
        program = program if is_traced else "" if through_fit else digest(cell.program)
        return Identity(key, program, engine, through_fit, threads)

    def _python_in(self, *traces: Trace | None) -> str | None:
        """Returns why training depends on more than these traces show."""
        hidden = ("your own Python runs as a model trains" for t in traces if t and t.runs_python)
        return self._definitions.python_in_training or next(hidden, None)

    def _token(self, cell: Cell) -> str:
        if (group := self.group(cell)) not in self._tokens:
            given = [self._definitions.of_model(cell), self._definitions.of_objects(cell), group]
            dependencies = self._preflight.dependencies
            self._tokens[group] = dependencies.token(digest(given), group.scope, self._store)
        return self._tokens[group]

    def _traces(self, cell: Cell, model: Trace) -> Iterator[Trace]:
        return filter(None, (self.facts(cell).seeds[0], model, self._of_setting(cell)))

    def _reason_for_fit(self, cell: Cell, model: Trace) -> str | None:
        """Returns why the trial cannot take the compiled engine."""
        if not self.facts(cell).shares_steps and (reason := self._needs_fit(cell, model)):
            return reason
        return next(filter(None, (trace.obstacle for trace in self._traces(cell, model))), None)

    def _needs_fit(self, cell: Cell, model: Trace) -> str | None:
        """Returns why `model.fit` must run the trial's epochs."""
        if self._plan.stream:
            return "its training rows are streamed"
        if self._plan.suite.callback:
            return "the suite has callbacks"
        counts, size = map(len, self._preflight.split.parts.values()), cell.batch_size
        if self.facts(cell).weighs_by_traced_size and any(n > size and n % size for n in counts):
            return "fit has its own way to weigh a short last batch in each output's loss"
        return next(filter(None, (trace.needs_fit for trace in self._traces(cell, model))), None)

    def shares_batches(self, cell: Cell) -> bool:
        """Tells whether pipelines give a trial all that they give others of its seed and size."""
        plan, data = self._plan, self._plan.dataset
        has_pipeline = plan.stream or (
            isinstance(data, CustomData) and data.reloaded and "train" in data.reloaded.pipelines
        )
        criterion, model = plan.suite.criterion, plan.suite.models[cell.model.name]
        # Each of these may end a trial early, and the user's code may change a pipeline.
        may_differ = plan.suite.callback or model.train or (criterion and criterion.stop)
        return bool(has_pipeline and not may_differ)

    def notes(self) -> Iterator[str]:
        """Yields a sentence for streamed rows, and for each model that `auto` gives to `fit`."""
        if stream := self._plan.stream:
            yield (
                f"The {stream.rows:,} training rows are streamed, since they {stream.reason}; "
                f"scaling and findings rest on a sample of {len(stream.sample_labels):,}."
            ) + (not stream.follows_seed) * (
                " The loader's seed also chooses the held-out rows, so all trials use one seed's "
                "order and augmentation."
            )
        optimizers: dict[tuple[str, str], dict[str, None]] = {}
        for cell in (
            self._preflight.loaded.cells if self._preflight.options.engine == "auto" else ()
        ):
            if reason := self._reason_for_fit(cell, self.facts(cell).seeds[0]):
                optimizers.setdefault((cell.model.label, reason), {})[cell.optimizer.label] = None
        for (model, reason), names in optimizers.items():
            listed = ", ".join("its own optimizer" if name == OWN else name for name in names)
            yield f"{model} with {listed} trains through model.fit: {reason}."
