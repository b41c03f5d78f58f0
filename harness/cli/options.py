"""The options that several commands take."""

from collections import Counter
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperOption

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

_WHY_ONE = {"--target": "Several targets are not supported. Name one column."}


class Command(TyperCommand):
    """Refuses an option that takes one value and is given several. Typer would keep the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option, times in Counter(given).items():
            if (
                times > 1
                and isinstance(option, TyperOption)
                and not (option.multiple or option.is_flag)
            ):
                name = option.opts[0]
                raise InputError(
                    f"{name}: is given {times} times, and takes one value. "
                    + _WHY_ONE.get(name, "Give it once.")
                )
        return super().parse_args(ctx, args)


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
