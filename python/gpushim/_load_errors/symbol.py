"""missing-symbol, for one undefined symbol."""

from __future__ import annotations

import os
import re
import sys
from dataclasses import dataclass, replace
from typing import Any

from .. import _offline
from .._libraries import copies, defines
from .._records import Finding
from .failure import Failure

TORCH_NAMESPACE = re.compile(r"\b(c10d?|at|torch|caffe2)::|^(aoti_torch|THP)")
TORCH_LIBRARIES = ("libc10", "libtorch")


@dataclass(frozen=True)
class Cause:
    clause: str
    help: str
    details: dict[str, Any]


@dataclass(frozen=True)
class Lookup:
    """A symbol that `user` did not find in `files`."""

    symbol: str
    user: str
    files: list[str]

    @property
    def who(self) -> str:
        return os.path.basename(self.user)

    @property
    def readable(self) -> str:
        return _offline.demangle(self.symbol)

    def namesakes(self) -> list[tuple[str, str]]:
        """The files' C++ symbols of the same name, whatever their parameters, each with its file."""
        name = _qualified_name(self.readable)
        words = [word for word in re.findall(r"\w+", name) if f"{len(word)}{word}" in self.symbol]
        return [
            (readable, file)
            for file in (self.files if words else [])
            for readable in map(_offline.demangle, _offline.exports_containing(file, f"{len(words[-1])}{words[-1]}"))
            if _qualified_name(readable) == name
        ]


def missing_symbol(failure: Failure, file: str, symbol: str) -> Finding:
    user = failure.locate(file)
    lookup = Lookup(symbol, user, [*dict.fromkeys([*failure.files, user])])
    for conflict in map(Finding.from_dict, _offline.mixed_libraries(lookup.files)):
        if "symbol" in conflict.details and conflict.details["file"] == user:
            details = {**conflict.details, "symbol": lookup.readable, "evidence": failure.words}
            return replace(conflict, severity="error", details=details)
    causes = (_not_linked, _string_abi, _other_torch, _other_python, _shadowed)
    cause = next(filter(None, (explain(lookup) for explain in causes)), None) or _other_release(lookup)
    summary = f"{lookup.who} needs {_qualified_name(lookup.readable)}, {cause.clause}"
    return failure.finding(
        "missing-symbol", user, summary, cause.help, symbol=lookup.readable, mangled=symbol, **cause.details
    )


def _qualified_name(readable: str) -> str:
    """Without parameters, template arguments, ABI tags or return type."""
    text = re.sub(r"\[abi:\w+\]", "", readable.replace("operator()", "operator\0"))
    while (shorter := re.sub(r"(?<!operator)<[^<>]*>", "", text)) != text:
        text = shorter
    text = text.partition("(")[0].replace("\0", "()")
    return text if re.search(r"\b(for|operator) ", text) else text.rpartition(" ")[2]


def _without_abi(readable: str) -> str:
    text = re.sub(r"\[abi:cxx11\]|__cxx11::|\s", "", readable)
    return text.replace("std::basic_string<char,std::char_traits<char>,std::allocator<char>>", "std::string")


def _not_linked(lookup: Lookup) -> Cause | None:
    owner = next((file for file in lookup.files if defines(file, lookup.symbol)), None)
    linked = _offline.library_facts(lookup.user)["needed"]
    if owner is None or os.path.basename(owner) in linked:  # then it is the symbol's version that differs
        return None
    return _link_with(lookup, owner)


def _link_with(lookup: Lookup, owner: str) -> Cause:
    name = os.path.basename(owner)
    help = f"link {lookup.who} with {name}, or load that first with RTLD_GLOBAL"
    return Cause(f"which is in {name}, but does not link that", help, {"where": owner})


def _string_abi(lookup: Lookup) -> Cause | None:
    for readable, file in lookup.namesakes():
        if readable != lookup.readable and _without_abi(readable) == _without_abi(lookup.readable):
            theirs = int("cxx11" in readable)
            name = os.path.basename(file)
            return Cause(
                f"but was built {'without' if theirs else 'with'} the C++11 string ABI, unlike {name}",
                f"rebuild {lookup.who} with -D_GLIBCXX_USE_CXX11_ABI={theirs}, or install its build for that ABI",
                {"found": readable, "where": file},
            )
    return None


def _other_torch(lookup: Lookup) -> Cause | None:
    if not TORCH_NAMESPACE.search(_qualified_name(lookup.readable)):
        return None
    loaded = [file for file in lookup.files if os.path.basename(file).startswith(TORCH_LIBRARIES)]
    installed = loaded or copies("libc10.so", lookup.user)
    if not installed:
        return Cause("which is PyTorch's, and no PyTorch was found", "install the PyTorch that it was built for", {})
    home = os.path.dirname(installed[0])
    libraries = [os.path.join(home, name) for name in sorted(os.listdir(home)) if name.startswith(TORCH_LIBRARIES)]
    if owner := next((file for file in libraries if defines(file, lookup.symbol)), None):
        return _link_with(lookup, owner)
    whole = replace(lookup, files=libraries)
    if abi := _string_abi(whole):
        return abi
    package = _offline.library_package(installed[0]) or "the installed PyTorch"
    rebuild = f"install the build of {lookup.who} that is made for {package}, or rebuild it against that"
    if "::cuda::" in lookup.readable and not any("cuda" in os.path.basename(file) for file in libraries):
        return Cause(f"but {package} is a build without CUDA", "install a CUDA build of PyTorch", {"where": home})
    found = next((readable for readable, _ in whole.namesakes()), None)
    clause = f"so it was likely built for another PyTorch release than {package}"
    return Cause(clause, rebuild, {"found": found, "where": home})


def _other_python(lookup: Lookup) -> Cause | None:
    if not re.match(r"_?Py[A-Z_]", lookup.symbol):
        return None
    python = f"Python {sys.version_info.major}.{sys.version_info.minor}"
    return Cause(f"which {python} lacks", f"install the build of {lookup.who} for {python}, or rebuild it", {})


def _shadowed(lookup: Lookup) -> Cause | None:
    """Another copy of a dependency has it."""
    needed = _offline.library_facts(lookup.user)["needed"]
    winners = {os.path.basename(file): file for file in reversed(lookup.files)}
    for copy in copies(tuple(needed), lookup.user):
        name = os.path.basename(copy)
        if name in needed and winners.get(name, copy) != copy and defines(copy, lookup.symbol):
            variable, entry, route = _offline.route_to(winners[name], lookup.files)
            reachable = os.path.dirname(copy) in _offline.library_facts(lookup.user)["run_directories"]
            return Cause(
                f"which the {name} in use lacks, and another copy has",
                f"remove {entry} from {variable}"
                if variable and reachable
                else f"start the program with LD_PRELOAD={copy}",
                {"won": winners[name], "lost": copy, "why": f"the winner came through {route}"},
            )
    return None


def _other_release(lookup: Lookup) -> Cause:
    for readable, file in lookup.namesakes():
        name = os.path.basename(file)
        help = f"rebuild {lookup.who} against this {name}, or install the release that it was built for"
        return Cause(f"so it was likely built for another release of {name}", help, {"found": readable, "where": file})
    help = f"rebuild {lookup.who} against the installed libraries, linking the one that defines this"
    return Cause("which none of its dependencies defines", help, {})
