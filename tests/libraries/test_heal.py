"""GPUSHIM_HEAL=libraries for the toolkit's libraries: what it cures, what it leaves alone, and what it refuses."""

import os
import random
import shutil
import sys

import pytest

from support import languages
from support.healing import SOLVER, answering, healing, job, opener, opening, released, repairs, returning, wheel
from support.libraries import library, on_python_path, record
from support.process import CORE, EXECUTABLE, cli, python, run
from support.stand_in import minimal_driver
from support.tools import build, give_away, program

ADVICE = "GPUSHIM_HEAL=libraries would load "


@pytest.fixture
def site(tmp_path):
    return tmp_path / "env/lib/python3.99/site-packages"


@pytest.fixture
def solver(site):
    return wheel(site, SOLVER, returning(cusolverOld=1, cusolverNew=2))


@pytest.fixture
def older(tmp_path):
    return library(tmp_path / "toolkit" / SOLVER, returning(cusolverOld=10))


@pytest.fixture
def provider(site, solver):
    """It has no run path."""
    return library(site / "runtime/libprovider.so", answering("cusolverNew"), links=[solver])


@pytest.fixture
def user(site, solver):
    """Its run path leads to the wheel, and LD_LIBRARY_PATH overrides that."""
    return library(site / "app/libuser.so", answering("cusolverNew"), links=[solver], run_path=solver.parent)


def test_a_missing_library_is_taken_from_its_wheel(provider, solver):
    result = job(provider)
    assert (result.status, result.answers, repairs(result)) == (0, [2], [(solver, None)])
    assert result.loud[0]["help"] == f"add {solver.parent} to LD_LIBRARY_PATH"
    assert result.loud[0]["details"]["file"] == str(provider)
    assert job(provider, path=[solver.parent]).stderr == ""


def test_without_the_option_it_is_only_advised(provider, solver):
    result = job(provider, heal=None)
    assert (result.status, result.files, healing(result)) == (1, set(), [f"{ADVICE}{solver}"])


@pytest.mark.parametrize("variables", [{}, {"DEEP": 1}, {"THREADS": 1}], ids=str)
def test_a_copy_that_lacks_a_function_gives_way(variables, user, solver, older):
    assert healing(job(user, path=[older.parent], heal=None, **variables)) == [f"{ADVICE}{solver}"]
    result = job(user, path=[older.parent], **variables)
    assert (result.answers, result.files, repairs(result)) == ([2], {solver}, [(solver, older)])
    assert "lacks cusolverNew, which libuser.so needs" in result.stderr
    assert result.loud[0]["help"] == f"remove {older.parent} from LD_LIBRARY_PATH"


def test_the_lasting_fix_is_one_that_works(provider, solver, older):
    assert job(provider, path=[older.parent]).loud[0]["help"] == f"put {solver.parent} first in LD_LIBRARY_PATH"
    host = [opener(f"-Wl,--disable-new-dtags,-rpath,{older.parent}")]
    assert job(provider, command=host).loud[0]["help"] == f"start the program with LD_PRELOAD={solver}"
    fixed = job(provider, command=host, LD_PRELOAD=solver)
    assert (fixed.answers, fixed.stderr) == ([2], "")


def test_an_override_that_has_everything_is_left_alone(site, solver, older):
    modest = library(site / "app/libmodest.so", answering("cusolverOld"), links=[solver], run_path=solver.parent)
    result = job(modest, path=[older.parent])
    assert (result.answers, result.files, result.findings) == ([10], {older}, [])


def test_a_function_that_another_library_supplies_is_not_lacking(site, solver, older):
    shim = library(site / "app/libshim.so", returning(cusolverNew=5))
    both = library(site / "app/libboth.so", answering("cusolverNew"), links=[shim, solver], run_path="$ORIGIN")
    result = job(both, path=[older.parent])
    assert (result.answers, result.findings) == ([5], [])


def test_a_copy_that_lacks_something_else_is_no_cure(site, solver, tmp_path):
    other = library(tmp_path / "other" / SOLVER, returning(cusolverOld=1, cusolverRare=3))
    source = "long cusolverNew(void), cusolverRare(void); long answer(void) { return cusolverNew() + cusolverRare(); }"
    result = job(library(site / "app/libneedy.so", source, links=[solver]), path=[other.parent])
    assert (result.status, result.files, "healed" in result.stderr, healing(result)) == (1, set(), False, [])


@pytest.mark.parametrize("way_in", ["import", "configure", "run"])
def test_each_way_in_heals(way_in, provider, solver):
    start = {"import": "import gpushim", "configure": "import gpushim; gpushim.configure(heal='libraries')", "run": ""}
    command = [sys.executable, "-c", f"import ctypes\n{start[way_in]}\nprint(ctypes.CDLL({str(provider)!r}).answer())"]
    if way_in == "run":
        command = [EXECUTABLE, "run", "--heal", "libraries", "--", *command]
    result = run(*command, GPUSHIM_HEAL="libraries" if way_in == "import" else None)
    assert (result.stdout, repairs(result)) == ("2\n", [(solver, None)])


def test_luajit(provider, solver):
    code = f"require('gpushim').configure{{heal = 'libraries'}}; require('ffi').load('{provider}')"
    result = languages.lua(code)
    assert (result.status, repairs(result)) == (0, [(solver, None)])


@pytest.mark.full
def test_julia(user, solver, older):
    code = f'using GPUShim; print(ccall((:answer, "{user}"), Clong, ()))'
    path = f"{CORE.parent}:{older.parent}"
    assert "undefined symbol: cusolverNew" in languages.julia(code, LD_LIBRARY_PATH=path).stderr
    result = languages.julia(code, LD_LIBRARY_PATH=path, GPUSHIM_HEAL="libraries")
    assert (result.stdout, repairs(result)) == ("2", [(solver, older)])
    healthy = languages.julia(code, GPUSHIM_HEAL="libraries")
    assert (healthy.stdout, healthy.stderr) == ("2", "")


def test_a_python_takes_a_library_by_name_from_its_own_environment_only(tmp_path):
    assert run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "own").status == 0
    site = next(tmp_path.glob("own/lib/*/site-packages"))
    wheel(tmp_path / "active" / site.relative_to(tmp_path / "own"), SOLVER, returning(answer=1))
    command = ["python", "-c", f"import ctypes; print(ctypes.CDLL('{SOLVER}').answer())"]
    variables = {"PATH": tmp_path / "own/bin", "VIRTUAL_ENV": tmp_path / "active"}
    assert job(command=command, **variables).status == 1
    own = wheel(site, SOLVER, returning(answer=2))
    result = job(command=command, **variables)
    assert (result.answers, repairs(result), "file" in result.loud[0]["details"]) == ([2], [(own, None)], False)


def test_the_environment_that_holds_gpushim_is_not_the_jobs(site, solver):
    package = shutil.copytree(CORE.parents[1], site / "gpushim")
    result = job(SOLVER, preload=False, LD_PRELOAD=package / "lib" / CORE.name)
    assert (result.status, result.files, healing(result)) == (1, set(), [])


@pytest.mark.parametrize("flags", [None, [], ["--system-site-packages"]], ids=str)
def test_the_users_site_counts_where_python_imports_from_it(flags, tmp_path):
    executable = os.path.realpath(sys.executable)
    if flags is not None:
        assert run(sys.executable, "-m", "venv", "--without-pip", *flags, tmp_path / "own").status == 0
        executable = tmp_path / "own/bin/python"
    copy = wheel(tmp_path / f"user/lib/python3.{sys.version_info.minor}/site-packages", SOLVER, "")
    code = f"import ctypes, sys; print(int({str(copy.parents[3])!r} in sys.path)); ctypes.CDLL('{SOLVER}')"
    for is_off in None, 1:
        result = job(command=[executable, "-c", code], PYTHONUSERBASE=tmp_path / "user", PYTHONNOUSERSITE=is_off)
        assert result.answers == [result.status == 0] == [flags != [] and not is_off], result


def test_another_program_uses_the_active_environment(solver, tmp_path):
    assert job(SOLVER).status == 1
    assert repairs(job(SOLVER, VIRTUAL_ENV=tmp_path / "env")) == [(solver, None)]
    in_conda = library(tmp_path / "conda/lib" / SOLVER)
    assert repairs(job(SOLVER, CONDA_PREFIX=tmp_path / "conda")) == [(in_conda, None)]


def test_probes_under_other_names_and_plug_ins_still_fail(tmp_path):
    released(tmp_path / "conda/lib" / "libnppabsent.so.77", "77.1.0")
    (tmp_path / "conda/lib/libnppabsent.so").symlink_to("libnppabsent.so.77")
    library(tmp_path / "conda/lib/libnccl-net.so")
    library(tmp_path / "conda/lib/libcurious.so.77")
    for name in ["libnppabsent.so.77.1.0", "libnppabsent.so", "libnccl-net.so", "libcurious.so.77"]:
        result = job(name, CONDA_PREFIX=tmp_path / "conda")
        assert (result.status, result.files, "GPUSHIM_HEAL" in result.stderr) == (1, set(), False), result
    assert job("libnppabsent.so.77", CONDA_PREFIX=tmp_path / "conda").status == 0


@pytest.mark.parametrize("major", [76, 78])
def test_a_script_that_tries_several_releases_gets_the_one_that_it_always_did(major, site, solver, tmp_path):
    other = library(tmp_path / f"toolkit/libcusolver.so.{major}", returning(cusolverNew=major))
    code = f"import ctypes, gpushim\ntry: found = ctypes.CDLL('{SOLVER}')\n"
    code += f"except OSError: found = ctypes.CDLL('{other.name}')\nprint(found.cusolverNew())"
    variables = {"PYTHONPATH": on_python_path(site), "LD_LIBRARY_PATH": other.parent, "GPUSHIM_HEAL": "libraries"}
    result = python(code, **variables)
    assert (result.stdout, result.stderr) == (f"{major}\n", "")
    in_use = library(tmp_path / "libcudart.so.12")
    assert python(f"import ctypes; ctypes.CDLL('{in_use}')\n{code}", **variables).stdout == "2\n"


def test_the_path_that_counts_is_the_one_that_the_loader_read(user, solver, older):
    code = "import ctypes, os, sys; os.environ['LD_LIBRARY_PATH'] = sys.argv[1]; import gpushim\n"
    code += f"print(ctypes.CDLL({str(user)!r}).answer())"
    result = python(code, "", LD_LIBRARY_PATH=older.parent, GPUSHIM_HEAL="libraries")
    assert (result.stdout, repairs(result)) == ("2\n", [(solver, older)])
    assert python(code, older.parent, GPUSHIM_HEAL="libraries").stderr == ""


def test_what_a_substitute_needs_is_healed_too_and_keeps_its_run_path(site, tmp_path):
    helper = library(site / "app/private/libhelper.so", returning(help=4))
    sparse = wheel(site, "libcusparse.so.77", returning(cusparseGet=3))
    source = "long cusparseGet(void), help(void); long cusolverNew(void) { return cusparseGet() * help(); }"
    solver = wheel(site, SOLVER, source, links=[sparse, helper])
    inherited = ["-Wl,--disable-new-dtags,-rpath,$ORIGIN/private"]
    result = job(library(site / "app/libapp.so", answering("cusolverNew"), links=[solver], flags=inherited))
    assert (result.answers, repairs(result)) == ([12], [(solver, None), (sparse, None)])


def test_a_substitute_is_bound_and_started_as_the_program_asked(site, tmp_path):
    source = """#include <signal.h>
        static long blocked;
        __attribute__((constructor)) static void start(void) {
          sigset_t mask; sigprocmask(0, 0, &mask); blocked = sigismember(&mask, SIGUSR1); }
        long whose(void) { return 1; } long cusolverNew(void) { return whose() + 10 * blocked; }"""
    solver = wheel(site, SOLVER, source)
    app = library(site / "app/libapp.so", answering("cusolverNew"), links=[solver])
    hosts = library(tmp_path / "libhosts.so", returning(whose=2))
    assert (job(app, LD_PRELOAD=hosts).answers, job(app, LD_PRELOAD=hosts, DEEP=1).answers) == ([2], [1])


def test_racing_threads_get_one_copy_and_one_warning(site, user, solver, older):
    users = [shutil.copy(user, site / f"app/libuser{number}.so") for number in range(12)]
    for _ in range(5):
        result = job(*users, path=[older.parent], THREADS=1)
        assert (result.answers, result.files, repairs(result)) == ([2] * 12, {solver}, [(solver, older)])


def test_a_thread_that_is_content_with_the_wrong_copy_never_causes_two(site, user, solver, older):
    modest = library(site / "app/libmodest.so", answering("cusolverOld"), links=[solver])
    for _ in range(20):
        result = job(user, modest, path=[older.parent], THREADS=1)
        assert (result.answers, result.files) in [([2, 1], {solver}), ([0, 10], {older})], result
        assert ("library-healed" in result.codes) == (result.files == {solver})


def refusal(result):
    """The job has failed as it would without gpushim, and is told why it was not healed."""
    assert (result.status, "healed]" in result.stderr, "GPUSHIM_HEAL" in result.stderr) == (1, False, False), result
    (reason,) = healing(result)
    assert reason in result.stderr
    return reason.removeprefix("not possible: ")


@pytest.mark.parametrize("heal", ["libraries", None])
def test_a_second_copy_is_never_loaded(heal, user, older):
    result = job(SOLVER, user, path=[older.parent], heal=heal)
    assert (refusal(result).startswith(f"{older} is loaded already"), result.files) == (True, {older})


def test_pythons_exception_gives_the_refusal_once(provider, solver):
    solver.chmod(0o777)
    result = python(f"import ctypes, gpushim; ctypes.CDLL({str(provider)!r})", GPUSHIM_HEAL="libraries")
    assert (result.status, result.stderr.count(f"not possible: any user can write {solver}")) == (1, 1), result


def test_a_wrong_copy_that_the_user_preloads_is_not_advised_on(user, older):
    result = job(user, LD_PRELOAD=older)
    assert (result.status, result.files, healing(result)) == (1, {older}, [])


def test_the_option_is_not_advised_to_a_job_that_has_it(site, tmp_path):
    broken = wheel(site, SOLVER, answering("nowhere"))
    result = job(library(site / "app/libapp.so", links=[broken]))
    assert (result.status, "missing-library]" in result.stderr, ADVICE in result.stderr) == (1, True, False), result


def test_nothing_is_opened_for_a_load_that_would_fail_anyway(site, solver, tmp_path):
    absent = library(tmp_path / "libabsent.so.1")
    result = job(library(site / "app/libapp.so", links=[solver, absent]))
    assert (refusal(result), result.files) == ("the load would still fail, for want of libabsent.so.1", set())
    result = job(library(site / "app/libapp.so", answering("cusolverNewest"), links=[solver]))
    assert (refusal(result), result.files) == (f"{solver} lacks cusolverNewest, which libapp.so needs", set())


def test_a_refusal_is_only_a_note_in_a_job_that_works(provider, solver):
    solver.chmod(0o777)
    result = python(
        f"import ctypes; ctypes.CDLL(None).dlopen({bytes(provider)!r}, 2)",
        preload=True,
        GPUSHIM_HEAL="on",
        CUDA_VISIBLE_DEVICES="",
    )
    assert (result.status, result.stderr) == (0, "")
    assert result.only("missing-library")["details"]["healing"] == f"not possible: any user can write {solver}"


def test_a_substitute_that_does_not_load_is_undone(site):
    sparse = wheel(site, "libcusparse.so.77", "")
    solver = wheel(site, SOLVER, answering("nowhere"), links=[sparse])
    result = job(library(site / "app/libapp.so", links=[solver]))
    assert (result.status, result.files, "library-healed" in result.codes) == (1, set(), False)
    assert f"{SOLVER}: cannot open" in result.stderr
    assert "undefined symbol: nowhere" in result.findings[0]["details"]["healing"]


@pytest.mark.parametrize("evidence", ["linked", "package", "loaded"])
@pytest.mark.parametrize("cuda", [12, 77])
def test_a_wheel_for_another_cuda_is_refused(evidence, cuda, site, solver, tmp_path):
    cuda = 13 if (cuda, evidence) == (77, "package") else cuda
    runtime = library(tmp_path / f"toolkit/libcudart.so.{cuda}")
    app = library(site / "app/libapp.so", links=[solver, runtime] if evidence == "linked" else [solver])
    record(site, f"app_cuda{cuda}x" if evidence == "package" else "app", "1.0", "app")
    result = job(*[runtime] * (evidence == "loaded"), app, path=[runtime.parent])
    if cuda == 12:
        assert repairs(result) == [(solver, None)]
    else:
        assert refusal(result) == f"{solver} is for CUDA 12, and CUDA {cuda} is in use"


def test_of_two_wheels_the_one_for_the_cuda_in_use_is_taken(site, provider, solver, tmp_path):
    newer = library(site / "nvidia/cu13/lib" / SOLVER, returning(cusolverNew=13))
    assert refusal(job(provider)) == f"nothing tells whether {newer} or {solver} is meant"
    for cuda, right in [(12, solver), (13, newer)]:
        assert repairs(job(library(tmp_path / f"libcudart.so.{cuda}"), provider)) == [(right, None)]


@pytest.mark.parametrize("entry", ["{}/linked", "{}/target/", "target"])
def test_a_wheels_cuda_is_known_however_its_site_is_named(entry, tmp_path):
    copy = wheel(tmp_path / "target", SOLVER, "")
    (tmp_path / "linked").symlink_to("target")
    files = [library(tmp_path / "libcudart.so.13"), library(tmp_path / "libapp.so", links=[copy])]
    command = [sys.executable, "-c", "import ctypes, sys; [ctypes.CDLL(each) for each in sys.argv[1:]]"]
    result = job(*files, command=command, PYTHONPATH=entry.format(tmp_path), cwd=tmp_path)
    assert refusal(result) == f"{copy} is for CUDA 12, and CUDA 13 is in use"


def test_a_toolkit_for_another_cuda_is_refused(tmp_path, older):
    copy = library(tmp_path / "cuda/lib64" / SOLVER, returning(cusolverNew=2))
    library(copy.with_name("libcudart.so.13"))
    app = library(tmp_path / "libapp.so", answering("cusolverNew"), links=[copy])
    variables = {"path": [older.parent], "CUDA_HOME": tmp_path / "cuda"}
    assert repairs(job(library(tmp_path / "libcudart.so.13"), app, **variables)) == [(copy, older)]
    result = job(library(tmp_path / "libcudart.so.12"), app, **variables)
    assert refusal(result) == f"{copy} is for CUDA 13, and CUDA 12 is in use"


def test_a_conda_prefix_for_another_cuda_is_refused(tmp_path):
    copy = library(tmp_path / "conda/lib" / SOLVER)
    (tmp_path / "conda/conda-meta").mkdir()
    (tmp_path / "conda/conda-meta/cuda-version-12.9-h4f385c5_3.json").write_text("{}")
    app = library(tmp_path / "libapp.so", links=[copy])
    results = [
        job(library(tmp_path / f"libcudart.so.{cuda}"), app, CONDA_PREFIX=tmp_path / "conda") for cuda in (12, 13)
    ]
    assert (repairs(results[0]), refusal(results[1])) == (
        [(copy, None)],
        f"{copy} is for CUDA 12, and CUDA 13 is in use",
    )


@pytest.mark.parametrize("place", ["file", "its directory", "far above", "link's target", "dependency"])
def test_a_file_that_any_user_could_have_written_is_never_run(place, site, tmp_path):
    marks = (
        f'#include <fcntl.h>\n__attribute__((constructor)) static void mark(void) {{ creat("{tmp_path}/ran", 0600); }}'
    )
    helper = library(tmp_path / "helpers/libhelper.so", marks)
    solver = wheel(site, SOLVER, marks, links=[helper], run_path=helper.parent)
    app = library(site / "app/libapp.so", links=[solver])
    if place == "link's target":
        (tmp_path / "cache").mkdir()
        solver.symlink_to(solver.rename(tmp_path / "cache" / SOLVER))
    places = {"file": solver, "its directory": solver.parent, "far above": tmp_path / "env", "dependency": helper}
    open_to_all = places.get(place, tmp_path / "cache")
    open_to_all.chmod(0o777)
    assert (refusal(job(app)), (tmp_path / "ran").exists()) == (f"any user can write {open_to_all}", False)
    open_to_all.chmod(0o1777 if open_to_all.is_dir() else 0o755)
    assert (repairs(job(app)), (tmp_path / "ran").exists()) == ([(solver, None)], True)


@pytest.mark.full
def test_another_users_file_or_group_is_refused_and_a_private_group_is_not(provider, solver):
    give_away(solver)
    assert refusal(job(provider)) == f"{solver} belongs to another user (4242), who can write it"
    os.chown(solver, 0, 4242)
    assert repairs(job(provider)) == [(solver, None)]
    solver.chmod(0o775)
    assert refusal(job(provider)).startswith(f"other users can write {solver}")
    os.chown(solver, 0, 0)
    assert repairs(job(provider)) == [(solver, None)]


@pytest.mark.full
def test_once_a_wheel_is_needed_wheels_are_preferred_to_the_system_but_for_add_ons(site, solver, tmp_path):
    names = ["libcusparse.so.77", "libnccl.so.77"]
    own, systems = [wheel(site, name, "") for name in names], [library(tmp_path / "system" / name) for name in names]
    (tmp_path / "ld.so.conf").write_text(str(tmp_path / "system"))
    cache = tmp_path / "ld.so.cache"
    assert run("/sbin/ldconfig", "-X", "-i", "-f", tmp_path / "ld.so.conf", "-C", cache).status == 0
    inside = [program("bwrap"), "--dev-bind", "/", "/", "--ro-bind", cache, "/etc/ld.so.cache", opener()]
    healthy = job(library(site / "app/libapp.so", links=own), command=inside)
    assert (healthy.files, healthy.findings) == (set(systems), [])
    result = job(library(site / "app/libapp.so", links=[solver, *own]), command=inside)
    assert (result.files, repairs(result)) == ({solver, own[0], systems[1]}, [(solver, None), (own[0], systems[0])])


def test_a_healthy_load_starts_no_child_and_a_lost_explainer_is_told(user, older, tmp_path):
    (tmp_path / "alone").mkdir()
    variables = {"preload": False, "LD_PRELOAD": shutil.copy(CORE, tmp_path / "alone"), "PATH": ""}
    assert job(user, **variables).findings == []
    result = job(user, path=[older.parent], **variables)
    assert (result.status, "libraries are not healed: the `gpushim` command" in result.stderr) == (1, True), result


def cudnn(folder, release, parts=("graph", "ops"), extra=""):
    """Its answer is 1000 times the minor release of libcudnn_graph, plus that of libcudnn_ops."""
    minor = release.split(".")[1]
    for part in parts:
        released(folder / f"libcudnn_{part}.so.9", release, returning(cudnnGet=minor) + extra)
    source = opening("libcudnn_graph.so.9", "cudnnGet", "graph") + opening("libcudnn_ops.so.9", "cudnnGet", "ops")
    source += "long answer(void) { return 1000 * graph() + ops(); }"
    return released(folder / "libcudnn.so.9", release, source, run_path="$ORIGIN")


@pytest.fixture
def own_cudnn(site):
    return cudnn(site / "nvidia/cudnn/lib", "9.5.1")


@pytest.fixture
def framework(site, own_cudnn):
    return library(site / "torch/lib/libtorch_cuda.so", links=[own_cudnn], run_path=own_cudnn.parent)


def test_every_part_of_a_split_cudnn_gives_way_in_one_repair(own_cudnn, tmp_path):
    old = cudnn(tmp_path / "system", "9.1.0").parent
    own, wrong = (folder / "libcudnn_graph.so.9" for folder in (own_cudnn.parent, old))
    bare = job(own_cudnn, path=[old], heal=None)
    assert (bare.answers, healing(bare)) == ([1001], [f"{ADVICE}{own}"])
    result = job(own_cudnn, path=[old])
    assert (result.answers, repairs(result)) == ([5005], [(own, wrong)])


@pytest.mark.parametrize(("parts", "answer"), [(("graph", "ops"), 10010), (("graph",), 5005), (("ops",), 5005)])
def test_later_parts_serve_an_earlier_cudnn_only_if_they_are_all_there(parts, answer, own_cudnn, tmp_path):
    result = job(own_cudnn, path=[cudnn(tmp_path / "system", "9.10.2", parts).parent])
    assert (result.answers, len(repairs(result))) == ([answer], answer == 5005)


@pytest.mark.parametrize(
    ("extra", "answer"),
    [("", 5005), (returning(cudnnLater=0), 5005), (returning(cudnnLater=0, cudnnLatest=0), 7007)],
    ids=["fewer", "the same", "more"],
)
def test_parts_of_an_unknown_release_are_judged_by_their_functions(extra, answer, site, tmp_path):
    own = cudnn(site / "nvidia/cudnn/lib", "9.5.1", extra=returning(cudnnLater=0))
    for part in ("graph", "ops"):
        library(tmp_path / f"system/libcudnn_{part}.so.9", returning(cudnnGet=7) + extra)
    result = job(own, path=[tmp_path / "system"])
    assert (result.answers, len(repairs(result))) == ([answer], answer == 5005)


@pytest.mark.parametrize(("release", "answer"), [("9.1.0", 5005), ("9.5.0", 5005), ("9.10.2", 10010)])
def test_a_whole_cudnn_gives_way_only_if_it_is_older(release, answer, framework, own_cudnn, tmp_path):
    other = cudnn(tmp_path / "system", release)
    result = job(framework, path=[other.parent])
    assert (result.answers, repairs(result)) == ([answer], [(own_cudnn, other)] * (release == "9.1.0"))
    assert {file.parent for file in result.files} == {(own_cudnn if release == "9.1.0" else other).parent}


def test_a_cudnn_without_one_of_its_parts_gives_way(site, tmp_path):
    own, other = (
        released(folder / "libcudnn.so.77", "77.1.0") for folder in (site / "nvidia/cudnn/lib", tmp_path / "system")
    )
    library(own.with_name("libcudnn_ops.so.77"))
    app = library(site / "app/libapp.so", links=[own], run_path=own.parent)
    assert repairs(job(app, path=[other.parent])) == [(own, other)]
    library(other.with_name("libcudnn_ops.so.77"))
    assert job(app, path=[other.parent]).findings == []


@pytest.mark.parametrize("deep", [None, 1])
def test_a_part_that_a_bundled_cudnn_cannot_find_is_taken_from_the_wheel(deep, site):
    part = wheel(site, "libcudnn_ops.so.77", returning(answer=9), folder="cudnn")
    result = job(library(site / "translate.libs/libcudnn-74a4c495.so.77.1.0", opening(part.name)), DEEP=deep)
    assert (result.answers, repairs(result)) == ([9], [(part, None)])


def cublas(folder, release):
    part = released(folder / "libcublasLt.so.12", release, returning(cublasLtGet=release.split(".")[1]))
    return released(folder / "libcublas.so.12", release, answering("cublasLtGet"), links=[part], run_path="$ORIGIN")


def test_a_split_cublas_is_healed_and_a_whole_older_one_is_left(site, tmp_path):
    own, old = cublas(site / "nvidia/cublas/lib", "12.8.4"), cublas(tmp_path / "system", "12.1.3")
    split = job(own, path=[old.parent])
    assert (split.answers, repairs(split)) == ([8], [tuple(each.with_name("libcublasLt.so.12") for each in (own, old))])
    whole = job(library(site / "app/libapp.so", links=[own], run_path=own.parent), path=[old.parent])
    assert (whole.answers, whole.findings) == ([1], [])


def test_a_family_gives_way_as_a_whole(site, tmp_path):
    own, old = cublas(site / "nvidia/cublas/lib", "12.8.4"), cublas(tmp_path / "system", "12.1.3")
    part = library(
        own.with_name("libcublasLt.so.12.8.4"), returning(cublasLtGet=8, cublasLtNew=0), soname="libcublasLt.so.12"
    )
    app = library(site / "app/libapp.so", answering("cublasLtNew"), links=[own, part], run_path=own.parent)
    result = job(app, path=[old.parent])
    assert (result.status, len(repairs(result)), result.files) == (0, 1, {own.resolve(), part})


def test_load_and_doctor_show_what_it_would_do(site, provider, solver):
    plain = cli("load", provider)
    assert (plain.status, f"healing: {ADVICE}{solver}" in plain.stdout) == (1, True), plain
    healed = cli("load", provider, GPUSHIM_HEAL="libraries")
    assert (healed.status, "warning[library-healed]" in healed.stdout) == (0, True), healed
    record(site, "runtime_gpu", "1.0", "runtime")
    assert f"healing: {ADVICE}{solver}" in cli("doctor", PYTHONPATH=on_python_path(site)).stdout
    solver.chmod(0o777)
    for result in cli("load", provider), cli("doctor", PYTHONPATH=on_python_path(site)):
        assert f"healing: not possible: any user can write {solver}" in result.stdout


def test_doctor_shows_what_it_would_do_about_a_family(site, framework, own_cudnn, tmp_path):
    (site / "torch/version.py").write_text("__version__ = '2.9.0+cu130'\ncuda = '13.0'\n")
    (site / "torch/__init__.py").write_text(f"import ctypes\nctypes.CDLL({str(framework)!r})\n")
    variables = {"PYTHONPATH": on_python_path(site), "LD_LIBRARY_PATH": cudnn(tmp_path / "system", "9.1.0").parent}
    assert f"healing: {ADVICE}{own_cudnn}" in cli("doctor", **variables).stdout
    assert (
        f"libcudnn.so.9 was loaded from {own_cudnn.parent}"
        in cli("doctor", GPUSHIM_HEAL="libraries", **variables).stdout
    )


def random_run_path(rng, folders):
    tags = rng.choice([None, "--enable-new-dtags", "--disable-new-dtags", "--disable-new-dtags"])
    return [f"-Wl,{tags},-rpath,{':'.join(map(str, rng.sample(folders, 2)))}"] if tags else []


@pytest.mark.parametrize("seed", range(4))
def test_it_acts_exactly_when_the_real_loader_fails(seed, site, solver, older, tmp_path):
    """A host opens a library that links another, which links or opens the solver. Each may have a run path."""
    rng, outcomes = random.Random(seed), set()
    folders = [tmp_path / f"place{number}" for number in range(6)]
    host = [opener(*random_run_path(rng, folders))]
    for _ in range(6):
        is_linked = rng.random() < 0.6
        source, links = (answering("cusolverNew"), [solver]) if is_linked else (opening(SOLVER, "cusolverNew"), [])
        second = library(site / "inner/libsecond.so", source, links=links, flags=random_run_path(rng, folders))
        first = library(site / "outer/libfirst.so", links=[second], flags=random_run_path(rng, folders))
        for _ in range(5):
            for folder in folders:
                shutil.rmtree(folder, ignore_errors=True)
                if copy := rng.choice([None, None, solver, older if is_linked else None]):
                    folder.mkdir()
                    shutil.copy(copy, folder)
            path = [*rng.sample(folders, rng.randrange(3)), second.parent]
            bare, healed = (job(first, command=host, path=path, preload=on) for on in (False, True))
            works = bare.answers == [2]
            outcomes.add(works)
            assert (healed.answers, len(repairs(healed))) == ([2], not works), (bare, healed)
            assert not works or healed.files == bare.files
    assert outcomes == {True, False}


@pytest.mark.parametrize("entry", ["{0}/", "{0}//.", ":{0}", "/absent;{0}", "toolkit", "$ORIGIN/../../../../../..{0}"])
def test_the_library_path_may_be_spelt_in_any_way(entry, user, solver, older, tmp_path):
    result = job(user, path=[entry.format(older.parent)], cwd=tmp_path)
    assert (result.answers, repairs(result)) == ([2], [(solver, older)])


@pytest.mark.parametrize("name", ["my env", "données", 'a"b\\c'], ids=ascii)
def test_an_environment_may_have_any_name(name, tmp_path):
    solver = library(tmp_path / name / "site-packages/nvidia/cusolver/lib" / SOLVER, returning(cusolverNew=2))
    result = job(library(solver.parents[3] / "libapp.so", answering("cusolverNew"), links=[solver]))
    assert (result.answers, result.files, result.codes) == ([2], {solver}, ["library-healed"])


def test_a_path_that_is_not_utf8_is_refused(tmp_path):
    copy = library(tmp_path / os.fsdecode(b"caf\xe9/lib") / SOLVER)
    assert job(SOLVER, CONDA_PREFIX=copy.parents[1]).findings[0]["details"]["healing"].endswith("is not UTF-8")


def test_a_truncated_library_gets_the_loaders_own_answer(provider, solver):
    whole = provider.read_bytes()
    for size in [0, 3, 20, 63, 64, 100, 300]:
        provider.write_bytes(whole[:size])
        bare, healed = job(provider, preload=False), job(provider)
        assert (healed.status, healed.stderr.startswith(bare.stderr), healed.files) == (1, True, set()), healed


@pytest.mark.full
def test_any_allocation_of_a_repair_may_fail(framework, tmp_path):
    """The older cuDNN loads too, so the job works whether or not the repair is dropped."""
    host = build("no_memory", "harm/no_memory.cpp", "-O1", "-pthread", "-Wl,-z,now")
    path = [cudnn(tmp_path / "system", "9.1.0").parent, minimal_driver().parent]
    variables = {"LD_LIBRARY_PATH": ":".join(map(str, path)), "GPUSHIM_HEAL": "libraries", "GPUSHIM_LOG": None}
    result = run(host, "once", CORE, framework, preload=True, **variables)
    *bad_runs, allocations = result.stdout.splitlines()
    assert (result.status, bad_runs) == (0, [])
    assert 0 < result.stderr.count("warning[library-healed]") < int(allocations)
