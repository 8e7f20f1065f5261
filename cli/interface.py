"""The options that change a model's inputs and outputs."""

from collections.abc import Callable
from typing import Annotated, Any

from . import parsing
from .groups import repeatable


def interface_options(
    rename: Annotated[list[str] | None, repeatable("OLD=NEW", "Rename an input or output.")] = None,
    dtype: Annotated[
        list[str] | None, repeatable("GLOB=TYPE", "Change an input's or output's type: ids=int32.")
    ] = None,
    nhwc: Annotated[
        list[str] | None, repeatable("NAME", "Take this image with its channels last.")
    ] = None,
    mean: Annotated[
        list[str] | None, repeatable("NAME=R,G,B", "Make the model subtract this from an input.")
    ] = None,
    scale: Annotated[
        list[str] | None,
        repeatable("NAME=R,G,B", "Make it multiply an input, after --mean: x=1/255."),
    ] = None,
    slice: Annotated[
        list[str] | None, repeatable("NAME[INDEX]", "Return only this part: 'logits[:, -1:]'.")
    ] = None,
) -> dict[str, Any]:
    """Interface."""
    return {
        "rename": parsing.assignments("--rename", _pairs(rename), _pair("OLD=NEW", str)),
        "dtype": parsing.assignments("--dtype", _pairs(dtype), _pair("ids=int32", str)),
        "slice": slice or (),
        "nhwc": parsing.names(nhwc),
        "mean": parsing.assignments("--mean", mean, _pair("x=124,116,104", _numbers)),
        "scale": parsing.assignments("--scale", scale, _pair("x=1/255", _numbers)),
    }


def _pairs(values: list[str] | None) -> list[str]:
    """One pair an item, from values such as `a=x,b=y`. A name may have a comma too."""
    lists = ((text, parsing.names([text])) for text in values or ())
    return [p for text, parts in lists for p in (parts if all("=" in p for p in parts) else [text])]


def _pair(example: str, convert: Callable[[str], Any]) -> Callable[[str], tuple[str, Any]]:
    def parse(text: str) -> tuple[str, Any]:
        name, _, given = text.rpartition("=")
        if not (name and given):
            raise ValueError(f"write it as {example}")
        return name, convert(given)

    return parse


def _numbers(text: str) -> list[float]:
    found = []
    for part in text.replace('"', "").strip("[]() ").split(","):
        top, slash, bottom = part.partition("/")
        try:
            found.append(float(top) / float(bottom if slash else 1))
        except (ValueError, ZeroDivisionError):
            raise ValueError(f"'{part.strip()}' is no number") from None
    return found
