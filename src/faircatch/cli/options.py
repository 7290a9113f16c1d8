"""Converts the options declared in `spec/options.py` to Typer options."""

import inspect
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial, wraps
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from faircatch.spec.options import Flag, get_flag, get_union_members, is_repeatable

type Command = Callable[..., None]


class SingleValueCommand(TyperCommand):
    """A command that rejects a repeated single-value option, whose last value would otherwise win silently."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, parsed_options = self.make_parser(ctx).parse_args(list(args))
        for option, occurrence_count in Counter(parsed_options).items():
            if occurrence_count > 1 and not option.multiple and not getattr(option, "is_flag", False):
                is_model_option = option.name in ("score", "decision", "model")
                advice = "Give it only once."
                if is_model_option:
                    advice = "To compare two models, use `faircatch compare`."
                ctx.fail(f"{option.opts[0]} takes one value, but was given {occurrence_count} times. {advice}")
        return super().parse_args(ctx, args)


def add_options_from(*sources: Callable[..., object] | Mapping[str, Any]) -> Callable[[Command], Command]:
    """Return a decorator that replaces a command's `**options` with the options of `sources`, for Typer.

    Each source is a function, or a mapping from parameter name to annotation.
    """

    def decorate_command(command: Command) -> Command:
        signature = inspect.signature(command)
        parameters = [
            parameter for parameter in signature.parameters.values() if parameter.kind is not parameter.VAR_KEYWORD
        ]
        for source in sources:
            if callable(source):
                parameters += [
                    parameter
                    for parameter in inspect.signature(source).parameters.values()
                    if get_flag(parameter.annotation)
                ]
            else:
                make_parameter = partial(inspect.Parameter, kind=inspect.Parameter.KEYWORD_ONLY, default=None)
                parameters += [make_parameter(name, annotation=annotation) for name, annotation in source.items()]
        negatable_flags = {
            parameter.name: flag
            for parameter in parameters
            if (flag := get_flag(parameter.annotation)) and flag.negation_help
        }
        for name, flag in negatable_flags.items():
            negation_annotation = Annotated[bool, Flag("", str(flag.negation_help), flag.panel)]
            parameters.append(
                inspect.Parameter(
                    f"no_{name}", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=negation_annotation
                )
            )
        parameters = [
            parameter.replace(annotation=_to_typer_annotation(parameter.name, parameter.annotation))
            for parameter in parameters
        ]

        @wraps(command)
        def run_command(**options: Any) -> None:
            for name in negatable_flags:
                if options.pop(f"no_{name}"):
                    if options[name] is not None:
                        raise typer.BadParameter(f"Give --{name} or --no-{name}, not both.")
                    options[name] = False
            command(**options)

        run_command.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run_command

    return decorate_command


def _to_typer_annotation(name: str, annotation: Any) -> Any:
    """Return the Typer annotation for the parameter `name`, or `annotation` itself if it has no `Flag`."""
    if (flag := get_flag(annotation)) is None:
        return annotation
    members = get_union_members(annotation)
    value_type: Any = members.pop() if members in ({bool}, {int}, {float}) else str
    help_text = flag.help
    if is_repeatable(annotation):
        value_type = list[str]
        help_text += " Repeatable."
    name = flag.name or "--" + name.replace("_", "-")
    option = typer.Option(name, metavar=flag.placeholder or None, help=help_text, rich_help_panel=flag.panel)
    return Annotated[value_type | None, option]
