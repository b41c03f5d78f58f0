"""One suite's results from several runners, devices or backends."""

import re
from collections.abc import Mapping
from pathlib import Path

from harness.analysis.intervals import StepTime, bootstrap_median, time_ratio
from harness.analysis.overview import Overview
from harness.reporting.markdown import alerts, bullets, code, join, table, text
from harness.reporting.plain import estimate, listed
from harness.reporting.report import verdict_word
from harness.reporting.sentences import name_of
from harness.reporting.step_times import settings_of, timing_warnings
from harness.results.public_paths import folder_names
from harness.results.records import Results

Sides = Mapping[str, Results]
"""The keys are the sides' names, in Markdown. The first side is the reference."""

_WHAT_IS_COMPARED = ("processor", "cores", "memory", "system", "backend", "device")
_SAVED_ONLY_IF_SET = ("XLA_FLAGS", "TF_XLA_FLAGS", "run_eagerly")


def same_suites(saved: Mapping[Path, Results]) -> list[dict[Path, Results]]:
    """Returns the folders that share their suite's name with another, by suite.

    Results that a run kept apart in one `--out`, as NAME-2 or NAME-partial, are no second side.
    """
    groups: dict[str, dict[Path, Results]] = {}
    for folder, results in saved.items():
        group = groups.setdefault(results.name, {})
        if not any(
            folder.parent == other.parent
            and re.fullmatch(rf"{re.escape(results.name)}-(\d+|partial|timing).*", folder.name)
            for other in group
        ):
            group[folder] = results
    return [group for group in groups.values() if len(group) > 1]


def render_side_by_side(group: Mapping[Path, Results]) -> str:
    places = folder_names(list(group))
    labels = [results.label for results in group.values()]
    names = [
        label if label and labels.count(label) == 1 else place
        for label, place in zip(labels, places, strict=True)
    ]
    names = names if len(set(names)) == len(names) else places
    sides = dict(zip(map(code, names), group.values(), strict=True))
    first = next(iter(sides.values()))
    settings = _settings(sides)
    return join(
        f"# {text(first.outline.title or first.name)}: side by side",
        *alerts(_warnings(sides, settings)),
        *_step_times(sides),
        *_training({name: Overview(each) for name, each in sides.items() if each.trials}),
        *_set_up(settings),
    )


def _settings(sides: Sides) -> dict[str, dict[str, str]]:
    """Returns each setting's value on each side. Only steps that all sides timed count."""
    timed = [{each.step_id for each in side.timings} for side in sides.values() if side.timings]
    shared = set.intersection(*timed) if timed else set()
    in_force = {
        name: settings_of([each for each in side.timings if each.step_id in shared or not shared])
        for name, side in sides.items()
    }
    settings: dict[str, dict[str, str]] = {}
    for name, side in sides.items():
        for key, value in (side.environment | in_force[name]).items():
            settings.setdefault(key, {})[name] = value
    for key in settings.keys() & _SAVED_ONLY_IF_SET:
        settings[key] = {name: found.get(key, "unset") for name, found in in_force.items() if found}
    return settings


def _differs(values: Mapping[str, str]) -> bool:
    return len(set(values.values())) > 1


def _confounds(key: str, values: Mapping[str, str]) -> bool:
    return _differs(values) and key not in _WHAT_IS_COMPARED


def _warnings(sides: Sides, settings: Mapping[str, Mapping[str, str]]) -> list[str]:
    warnings = []
    if keys := [key for key, values in settings.items() if _confounds(key, values)]:
        warnings.append(f"The sides differ in {listed(keys)}, which may explain their ratios.")
    first, *others = sides.values()
    if any(_other_work(first, other) for other in others):
        warnings.append("The sides' models or data differ, so they did not do the same work.")
    return warnings


def _other_work(one: Results, other: Results) -> bool:
    models, others = (each.suite.get("models", {}) for each in (one, other))
    return (
        one.suite.get("task") != other.suite.get("task")
        or (one.data.input_shapes, one.data.rows) != (other.data.input_shapes, other.data.rows)
        or any(table != others.get(name, table) for name, table in models.items())
        or any(model != other.models.get(label, model) for label, model in one.models.items())
    )


def _step_times(sides: Sides) -> list[str]:
    timed = {name: {each.step_id: each for each in side.timings} for name, side in sides.items()}
    reference = next((name for name, timings in timed.items() if timings), None)
    if reference is None:
        return ["No side has step times. `harness time` measures them."]
    rows = {step: {"step": code(step)} for timings in timed.values() for step in timings}
    for name, timings in timed.items():
        for step, row in rows.items():
            timing, base = timings.get(step), timed[reference].get(step)
            row[f"{name} ms"] = estimate(StepTime(timing).median_ms) if timing else "not timed"
            compared = timing and base and name != reference and time_ratio(timing, base)
            row[f"{name} ratio"] = f"**{estimate(compared)}**" if compared else ""
    return [
        "## Step times",
        table(rows.values(), left=["step"]),
        f"A ratio is a side's time over that of {reference}: above 1 is slower. Ranges are 95% "
        "intervals over processes, and one that holds 1 shows no difference.",
        bullets(
            f"⚠️ {name}: {text(warning)}"
            for name, side in sides.items()
            for warning in timing_warnings(side)
        ),
    ]


def _training(overviews: Mapping[str, Overview]) -> list[str]:
    rows = []
    for name, overview in overviews.items():
        row = {"side": name, "verdict": verdict_word(overview), "best cell": "none"}
        if best := overview.best:
            row["best cell"] = code(name_of(overview, best.cell))
            if overview.results.outline.criterion:
                row["held the target"] = f"{best.held}/{best.seeds}"
            for metric in [] if overview.stops_at_target else overview.main_metrics:
                if values := best.finals(metric):
                    row[text(metric)] = estimate(bootstrap_median(values))
        rows.append(row)
    return ["## Training", table(rows, left=["side", "verdict", "best cell"])] if rows else []


def _set_up(settings: Mapping[str, Mapping[str, str]]) -> list[str]:
    rows = [
        {"setting": text(key) + (" ⚠️" if _confounds(key, values) else "")}
        | {name: text(value) for name, value in values.items()}
        for key, values in sorted(settings.items(), key=lambda pair: not _differs(pair[1]))
    ]
    return ["## Set-up", table(rows)] if rows else []
