from __future__ import annotations

import argparse
import difflib
import re
import textwrap

from .. import _offline
from .._output import UsageError, finish, say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("code", nargs="?", metavar="CODE", help="such as no-kernel-image; without it, all are listed")


def run(args: argparse.Namespace) -> int:
    catalogue = _offline.catalogue()
    if args.code is None:
        titles = {code: title for code, (title, _) in catalogue.items()}
        listing = "\n".join(f"{code:20} {title}" for code, title in titles.items())
        return finish(args, [], lambda _: say(listing), codes=titles)

    # People paste "error[no-kernel-image]:" from a message.
    pasted = re.search(r"\[([^\[\]]+)\]:?(?!.*\[)", args.code)
    code = re.sub(r"[\s_]+", "-", (pasted[1] if pasted else args.code).strip().lower())
    if code not in catalogue:
        near = difflib.get_close_matches(code, catalogue, 1)
        hint = f"did you mean {near[0]}?" if near else "`gpushim explain` lists them"
        raise UsageError(f"{args.code!r} is not a finding code; {hint}")
    title, explanation = catalogue[code]
    paragraphs = [textwrap.fill(text, 100, break_on_hyphens=False) for text in explanation.split("\n")]
    text = "\n\n".join([f"{code}: {title}", *paragraphs])
    return finish(args, [], lambda _: say(text), code=code, title=title, explanation=explanation)
