import re
import shutil
import sys

import pytest

from support.languages import c, trainer
from support.process import CORE, EXECUTABLE, ROOT, run
from support.tools import program


def main(body, **options):
    headers = "".join(f"#include <{name}.h>\n" for name in ["gpushim", "assert", "malloc", "stdio"])
    return c(f"{headers}int train(void);\nint main(void) {{\n{body}\n}}\n", CORE, trainer(), **options)


def test_null_and_unpaired_arguments_are_refused_or_harmless():
    result = main("""
        const gpushim_value* list = gpushim_findings();
        assert(gpushim_api_version() == GPUSHIM_API_VERSION && list->type == GPUSHIM_LIST && list->count == 0);
        assert(!gpushim_get(NULL, "code") && !gpushim_get(list, "code") && !gpushim_get(gpushim_report(), NULL));
        gpushim_free(NULL);
        assert(gpushim_get(gpushim_configure(NULL), "enabled")->integer == 1);
        const char* unpaired[] = {"retry", "1s", "heal", NULL};
        puts(gpushim_get(gpushim_configure(unpaired), "error")->string);
        puts(gpushim_get(gpushim_get(gpushim_report(), "options"), "retry")->string);
    """)
    assert (result.status, result.stdout) == (0, "heal has no value\n5000ms\n"), result


def command_named(settings, **options):
    return main(
        f"""
        const char* none[] = {{NULL}};
        const char* command = gpushim_get(gpushim_configure({settings}), "command")->string;
        printf("%s", command ? command : "null");
        return none[0] != NULL;
        """,
        **options,
    ).stdout


def test_only_a_caller_with_settings_pays_for_the_search_for_the_command():
    assert (command_named("NULL"), command_named("none")) == ("null", str(CORE.parents[1] / "bin/gpushim"))


SITE = "lib/python{}.{}/site-packages".format(*sys.version_info)
LAYOUTS = ["bin", "lib", "lib64", "lib/x86_64-linux-gnu", "lib/lua/5.1/gpushim", "gpushim/lib", f"{SITE}/gpushim/lib"]


@pytest.mark.parametrize("folder", [*LAYOUTS, "projects/copy"])
def test_the_core_and_the_command_find_each_other_in_each_layout_and_no_other(folder, tmp_path):
    root = tmp_path / "a[1]*"
    for each in ("bin", folder):
        (root / each).mkdir(parents=True, exist_ok=True)
    core, command = shutil.copy(CORE, root / folder), shutil.copy(EXECUTABLE, root / "bin")
    found = run(command, "path", PATH="/absent").stdout.strip(), command_named("none", LD_PRELOAD=core, PATH="/absent")
    assert found == ((core, command) if folder in LAYOUTS else ("", "null"))


def test_freeing_a_tree_frees_all_of_it():
    body = """
        train();
        gpushim_free(gpushim_report());
        const int before = mallinfo().uordblks;
        for (int i = 0; i < 100; ++i) gpushim_free(gpushim_report());
        printf("%d", mallinfo().uordblks - before);
    """
    pragma = '#pragma GCC diagnostic ignored "-Wdeprecated-declarations"'
    assert main(pragma + body, GLIBC_TUNABLES="glibc.malloc.tcache_count=0").stdout == "0"


def test_the_header_declares_all_that_the_core_exports():
    declared = re.findall(r"^\w.* (gpushim_\w+)\(", (ROOT / "csrc/include/gpushim.h").read_text(), re.MULTILINE)
    exported = run(program("nm"), "-D", "--defined-only", "--format=just-symbols", CORE).stdout.split()
    assert set(exported) == {*declared, "__gmon_start__", "__asan_default_options"}
