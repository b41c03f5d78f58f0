"""Options that several commands take."""

from typing import Annotated, Any

import typer

from harness.errors import InputError
from harness.options import Backend, Device

Seeds = Annotated[int | None, typer.Option(min=1, help="Replace the suite's number of seeds.")]
Where = Annotated[
    list[str] | None,
    typer.Option(
        metavar="AXIS=VALUE",
        help="Keep only these cells, as in --where optimizer=adam. Repeat it for more.",
    ),
]
Offline = Annotated[bool, typer.Option("--offline", help="Never download data.")]
Label = Annotated[str | None, typer.Option(help="This runner's name in reports.")]
BackendOption = Annotated[Backend, typer.Option(help="What Keras computes with.")]
DeviceOption = Annotated[Device, typer.Option(help="auto takes a GPU where it can.")]
Processes = Annotated[int, typer.Option(min=1, help="How many fresh processes time each step.")]


def selection_of(terms: list[str] | None) -> dict[str, list[Any]]:
    selection: dict[str, list[Any]] = {}
    for term in terms or []:
        axis, equals, text = term.partition("=")
        if not equals:
            raise InputError(f'--where: "{term}" should look like optimizer=adam.')
        try:
            value: Any = float(text)
        except ValueError:
            value = text
        selection.setdefault(axis, []).append(int(text) if text.isdecimal() else value)
    return selection
