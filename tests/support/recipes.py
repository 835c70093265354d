"""The recipes of docs/clusters.md and packaging/, with only their paths changed."""

import re
from dataclasses import dataclass
from pathlib import Path

from .process import CORE, EXECUTABLE, ROOT


def container_script(root):
    """The Containerfile's steps as a shell script, with `root` before its paths. It ends by uninstalling the wheel."""
    recipe = (ROOT / "packaging/Containerfile").read_text().replace("\\\n", "")
    steps = re.findall(r"^(?:RUN (.*)|ENV (.*))$", recipe, re.MULTILINE)
    # Each is a subshell, since `sh -e` does not stop at a failure before an `&&`.
    script = [f"({command})" if command else f"export {setting}" for command, setting in steps]
    script.append("python3 -m pip uninstall -qy gpushim\n")
    return re.sub(r"/(opt|tmp)/gpushim", lambda path: f"{root}{path[0]}", "\n".join(script))


@dataclass
class Site:
    """A folder that stands for a site's root, with gpushim in its opt/gpushim."""

    root: Path

    def __post_init__(self):
        for folder in ("shared/gpushim", "opt/gpushim/bin", "opt/gpushim/lib", "var/lib/prometheus/node-exporter"):
            (self.root / folder).mkdir(parents=True)
        self.logs = self.root / "shared/gpushim"
        (self.root / "opt/gpushim/lib/libgpushim.so").symlink_to(CORE)
        self.gpushim = self.root / "opt/gpushim/bin/gpushim"
        self.gpushim.symlink_to(EXECUTABLE)

    def script(self, name, text):
        (self.root / name).write_text(text)
        (self.root / name).chmod(0o755)
        return self.root / name

    def recipe(self, heading):
        manual = (ROOT / "docs/clusters.md").read_text()
        block = re.search(rf"^### {re.escape(heading)}\n.*?^```\w*\n(.*?)^```", manual, re.DOTALL | re.MULTILINE)[1]
        return re.sub(r"/(opt/gpushim|shared/gpushim|var/lib/prometheus)", lambda path: f"{self.root}{path[0]}", block)
