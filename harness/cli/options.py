"""The options that several commands take."""

from collections import Counter
from collections.abc import Callable
from functools import wraps
from inspect import Parameter, Signature, signature
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperOption

from harness.errors import InputError
from harness.options import USER_OPTIONS, Options

Seeds = Annotated[int | None, typer.Option(min=1, help="Replace the suite's number of seeds.")]
Where = Annotated[
    list[str] | None,
    typer.Option(
        metavar="AXIS=VALUE",
        help="Keep only these cells, as in --where optimizer=adam. Repeat it for more.",
    ),
]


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
                    f"{name}: is given {times} times, and takes one value. Give it once."
                )
        return super().parse_args(ctx, args)


def taking(*names: str, **defaults: Any) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Gives a command these options of a run, which it gets as its parameter `options`."""

    def parameter(name: str) -> Parameter:
        option = USER_OPTIONS[name]
        # A flag that is off by default needs no --no-NAME.
        flags = [f"--{name}"] if option.default is False else []
        annotation = Annotated[option.type, typer.Option(*flags, **option.metadata)]  # type: ignore[name-defined]
        default = defaults.get(name, option.default)
        return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def with_options(**given: Any) -> None:
            command(options=Options(**{name: given.pop(name) for name in names}), **given)

        own = [each for each in signature(command).parameters.values() if each.name != "options"]
        parameters = [*own, *map(parameter, names)]
        with_options.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
        with_options.__annotations__ = {each.name: each.annotation for each in parameters}
        return with_options

    return decorate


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
