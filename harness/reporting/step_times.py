"""Step times and tuning, as Markdown and as plain text."""

from collections.abc import Sequence

from harness.analysis.intervals import StepTime, time_ratio
from harness.reporting.markdown import bullets, code, table, text
from harness.reporting.plain import counted, estimate, listed, number, one_line
from harness.results.records import Results, Timing, Tuning

_ROUNDING = "These settings change rounding, so check that the model still trains as well."


def settings_of(timings: Sequence[Timing]) -> dict[str, str]:
    """Returns each setting in force, with all the values that it had."""
    keys = dict.fromkeys(key for timing in timings for key in timing.settings)
    return {
        key: " or ".join(dict.fromkeys(timing.settings.get(key, "unset") for timing in timings))
        for key in keys
    }


def timing_errors(results: Results) -> list[str]:
    return [f"{step} could not be timed: {why}" for step, why in results.timing_errors.items()]


def timing_warnings(results: Results) -> list[str]:
    return timing_errors(results) + [
        f"{timing.step_id} is unstable: {listed(doubts)}."
        for timing in results.timings
        if (doubts := StepTime(timing).doubts)
    ]


def _method(timings: Sequence[Timing]) -> str:
    count = max(len(timing.processes) for timing in timings)
    processes = "1 process, so with no interval" if count == 1 else f"{count} fresh processes"
    return f"Steps of plain model.fit in {processes}."


def _in_force(timings: Sequence[Timing]) -> str:
    settings = "; ".join(f"{key} {value}" for key, value in settings_of(timings).items())
    return f"In force: {settings}." if settings else ""


def _row(timing: Timing) -> dict[str, str]:
    found = StepTime(timing)
    return {
        "step": code(timing.step_id) + (" ⚠️" if found.doubts else ""),
        "median ms": estimate(found.median_ms),
        "95th percentile": number(found.p95_ms, 2),
        "examples a second": number(found.examples_per_second, 2),
        "first step ms": number(found.first_step_ms, 2),
        "host MiB": number(found.peak_host_mib, 2),
        "device MiB": number(found.peak_device_mib, 2),
    }


def step_time_blocks(results: Results) -> list[str]:
    blocks = []
    if timings := results.timings:
        blocks += [
            table(map(_row, timings), left=["step"]),
            text(f"{_method(timings)} Memory is a process's peak. {_in_force(timings)}"),
        ]
    if warnings := timing_warnings(results):
        blocks.append(bullets(f"⚠️ {text(warning)}" for warning in warnings))
    return blocks


def _gain(tuning: Tuning) -> str:
    tried = f"Of {counted(tuning.tried, 'other setting')} tried,"
    if tuning.before is None or tuning.after is None:
        return f"{tried} none was measurably quicker."
    before, after = (number(timing.median_ms, 2) for timing in (tuning.before, tuning.after))
    gain = estimate(time_ratio(tuning.before, tuning.after))
    return f"{tried} this is {gain} times as quick: from {before} to {after} ms a step."


def tuning_blocks(results: Results) -> list[str]:
    blocks = []
    for tuning in results.tunings:
        blocks.append(f"{code(tuning.step_id)}: {text(_gain(tuning))}")
        blocks.append("\n".join(f"    {one_line(line)}" for line in tuning.lines))
    return blocks + ([_ROUNDING] if any(tuning.lines for tuning in results.tunings) else [])


def timing_lines(results: Results) -> list[str]:
    """Returns step times and tunings as lines for the terminal."""
    timings, lines = results.timings, []
    for timing in timings:
        found = StepTime(timing)
        rate = number(found.examples_per_second, 2)
        lines.append(
            f"{timing.step_id}: {estimate(found.median_ms)} ms a step"
            + (f", {rate} examples a second" if rate else "")
        )
    serious = [finding.text for finding in results.data.findings if finding.serious]
    lines += (f"Warning: {said}" for said in serious + timing_warnings(results))
    head = f"{_method(timings)} {_in_force(timings)}" if timings else "No step was timed."
    shown = [one_line(f"{results.name}: {head}"), *(f"  {one_line(line)}" for line in lines)]
    for tuning in results.tunings:
        shown.append(f"  {one_line(f'{tuning.step_id}: {_gain(tuning)}')}")
        # Not indented, so that they can be pasted.
        shown += ["", *map(one_line, tuning.lines), ""] if tuning.lines else []
    return shown + ([f"  {_ROUNDING}"] if any(each.lines for each in results.tunings) else [])
