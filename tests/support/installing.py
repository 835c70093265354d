"""What the tests of each way of installing share."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from .languages import python, trainer
from .process import ROOT, run
from .recipes import container_script
from .tools import BUILDS_VARIABLE, TOOLS, matching, program

# A user's environment: no checkout to import from, and no CUDA toolkit to build with.
ELSEWHERE = {
    "PYTHONPATH": None,
    "CUDA_HOME": None,
    "PATH": os.pathsep.join(folder for folder in os.get_exec_path() if not os.path.exists(f"{folder}/nvcc")),
    "CMAKE_BUILD_PARALLEL_LEVEL": os.cpu_count(),
    "CMAKE_CXX_COMPILER_LAUNCHER": ROOT / "tests/reuse-objects",
}
# Installs differ in how the executable finds the core, the selftest's files, Python and the Python package. These tests
# use each of those from each command. The rest judge their inputs alike in any install, and run once.
COMMAND_TESTS = [
    "commands/test_commands.py",
    "commands/selftest/test_selftest.py",
    "commands/doctor/test_doctor.py",
    "commands/load/test_load.py",
    "commands/report/test_report.py",
    "commands/scan/test_scan_command.py",
    "commands/scan/test_scan_editable.py",
    "commands/toolchain/test_toolchain_pytorch.py",
    "allocator/test_allocator_choice.py",
]


def succeed(*command, **options):
    result = run(*command, **{"timeout": 3600, **ELSEWHERE, **options})
    assert result.status == 0, result.stdout[-4000:] + result.stderr[-4000:]
    return result


def copy_sources(target):
    """What a clone would hold, with the changes that are not committed yet."""
    listed = subprocess.check_output(["git", "ls-files", "-z", "-co", "--exclude-standard"], cwd=ROOT, text=True)
    for name in listed.split("\0"):
        if (ROOT / name).is_file():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, target / name)
    return target


def make_repository(folder):
    git = [program("git"), "-C", folder, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for command in [["init"], ["add", "."], ["commit", "-m", "Snapshot"]]:
        succeed(*git, *command)


def install_with_pip(folder, *arguments, interpreter=sys.executable, **options):
    """Makes a virtual environment whose path has a space, installs into it, and returns its `bin`."""
    programs = folder / "my env" / "bin"
    succeed(interpreter, "-m", "venv", programs.parent)
    succeed(programs / "pip", "install", "--disable-pip-version-check", *arguments, **options)
    return programs


def check_explained(result, status=0):
    """The job met the trainer's fault, and the core found its executable to explain it."""
    assert (result.status, result.codes) == (status, ["no-kernel-image"]), result
    [finding] = result.findings
    assert finding["help"], finding
    assert not finding["details"].get("why", "").startswith("not explained"), finding


def check_installation(programs, cache):
    """Each way of using it works: the selftest, `run`, `path` and an import."""
    options = {**ELSEWHERE, "XDG_CACHE_HOME": cache}
    assert "4 of 4" in succeed(programs / "gpushim", "selftest", cwd="/", **options).stdout

    mapped = succeed(programs / "gpushim", "run", "--", "cat", "/proc/self/maps", **options)
    assert ("gpushim/lib/libgpushim.so" in mapped.stdout, mapped.stderr) == (True, "")

    core = succeed(programs / "gpushim", "path", **options).stdout.strip()
    for variables, imports in [({"LD_PRELOAD": core}, "trainer"), ({}, "gpushim, trainer")]:
        result = python(f"import {imports}; trainer.train()", interpreter=programs / "python", **options, **variables)
        check_explained(result)


def check_container_recipe(wheel, interpreter, root):
    """`root` stands for the image's. The copy in its opt/ must still work once pip's is uninstalled."""
    (root / "tmp/gpushim-wheels").mkdir(parents=True)
    shutil.copy(wheel, root / "tmp/gpushim-wheels")
    succeed(interpreter, "-m", "venv", root / "env")
    job = """
        echo $LD_PRELOAD
        grep -m1 -o '/.*libgpushim.so' /proc/self/maps
        python3 -c 'import trainer; trainer.train()'
    """
    variables = {"PATH": f"{root}/env/bin:/usr/bin:/bin", "LD_PRELOAD": "libm.so.6", "TRAINER": trainer()}
    result = succeed("sh", "-ec", container_script(root) + job, cwd=trainer().parent, **variables)
    core = root / "opt/gpushim/libgpushim.so"
    assert result.stdout.endswith(f"\nlibm.so.6:{core}\n{core}\n"), result
    check_explained(result)


def check_commands(command, interpreter, *python_path):
    """Runs COMMAND_TESTS against an installed executable."""
    files = [file for pattern in COMMAND_TESTS for file in matching(ROOT / "tests", pattern)]
    variables = {
        "GPUSHIM_TEST_COMMAND": command,
        "GPUSHIM_TEST_TOOLS": TOOLS,
        BUILDS_VARIABLE: os.environ[BUILDS_VARIABLE],
        "PYTHONPATH": os.pathsep.join(map(str, [*python_path, sysconfig.get_path("purelib")])),
        "PATH": f"{Path(interpreter).parent}:{os.environ['PATH']}",
    }
    options = ["-q", "-m", "not full", "-p", "no:cacheprovider", "--tb=short"]
    result = run(interpreter, "-m", "pytest", *options, *files, cwd=ROOT, timeout=1800, **variables)
    assert result.status == 0, result.stdout[-20000:] + result.stderr


def check_modulefile(start, prefix, folder):
    """`start` is the file that gives bash its `module` command."""
    script = f"""
        source {start}
        module use "$0"
        module load gpushim || exit
        {program("luajit")} -e 'require("trainer").train()'
        echo $LD_PRELOAD
        module unload gpushim
        echo $LD_PRELOAD
    """
    options = {"cwd": trainer().parent, "TRAINER": trainer(), "HOME": folder, "LD_PRELOAD": "libm.so.6"}
    # Sites often link a modulefile into a tree of their own.
    linked = folder / "site" / "gpushim" / "1"
    linked.parent.mkdir(parents=True)
    linked.symlink_to(*matching(prefix, "share/modulefiles/gpushim/*"))
    for tree in [prefix / "share" / "modulefiles", folder / "site"]:
        result = run("bash", "-c", script, tree, **options)
        assert result.stdout == f"libm.so.6:{prefix}/lib/libgpushim.so\nlibm.so.6\n", result
        check_explained(result)

    check_modules_languages(start, prefix, options)

    linked.unlink()
    linked.symlink_to(*matching(shutil.copytree(prefix, folder / "a b"), "share/modulefiles/gpushim/*"))
    refused = run("bash", "-c", script, folder / "site", **options)
    assert (refused.status, "LD_PRELOAD cannot hold" in " ".join(refused.stderr.split())) == (1, True), refused


def check_modules_languages(start, prefix, options):
    """Each language finds gpushim and its own default path, and the user's settings come back."""
    script = f"""
        source {start}
        module use {prefix}/share/modulefiles
        settings() {{ env | grep -E '^(LUA|JULIA)_' | sort; }}
        before=$(settings)
        module help gpushim 2>&1 | grep -c 'gpushim doctor'
        module load gpushim
        gpushim path
        for lua in {program("luajit")} {program("lua5.4")}; do
            $lua -e 'require "trainer"; print(#require("gpushim").load("libm.so.6"))'
        done
        {program("julia")} -e 'using Dates, GPUShim; println(length(findings()))'
        module unload gpushim
        [ "$(settings)" = "$before" ] && echo restored
    """
    for own in [{}, {"LUA_PATH": "/a/?.lua;;", "LUA_CPATH_5_4": "/a/?.so", "JULIA_LOAD_PATH": "/a:@stdlib"}]:
        result = run("bash", "-c", script, **options, **own)
        assert result.stdout.split() == ["1", f"{prefix}/lib/libgpushim.so", "0", "0", "0", "restored"], result
