import pytest

from support.languages import HEALTHY, LUAS, examples, lua
from support.tools import full_except

every_lua = pytest.mark.parametrize("interpreter", full_except(LUAS, "luajit"))


@every_lua
def test_options_take_luas_own_types(interpreter):
    code = """
    local gpushim = require "gpushim"
    for _, value in ipairs { 10, 0.25, 0, 1e-9, " 2 M ", false, "" } do
      gpushim.configure { retry = value }
      io.write(gpushim.report().options.retry, " ")
    end
    gpushim.configure { strict = 1, ignore = { "jit-only", "late-attach" } }
    io.write(gpushim.report().options.strict, " ", gpushim.report().options.ignore)
    """
    result = lua(code, interpreter=interpreter)
    assert result.stdout == "10000ms 250ms 0ms 0ms 120000ms 0ms 5000ms on jit-only,late-attach", result


@every_lua
@pytest.mark.parametrize(
    ("argument", "words"),
    [
        ('{ heal = true, retry = "soon" }', "retry=soon is not valid"),
        ("{ heal = true, retyr = 1 }", '"retyr" is not an option'),
        ('{ heal = true, "strict" }', '"1" is not an option'),
        ("{ heal = true, log = print }", "log takes a string"),
        ('{ heal = true, ignore = { code = "jit-only" } }', "ignore takes a string"),
        (r'{ heal = true, log = "a\0b" }', "null byte"),
        ('"retry=5"', "configure takes a table"),
    ],
)
def test_a_bad_option_is_named_and_nothing_changes(interpreter, argument, words):
    code = f"""
    local gpushim = require "gpushim"
    print(select(2, pcall(function() gpushim.configure({argument}) end)))
    print(gpushim.report().options.heal)
    """
    message, heal = lua(code, interpreter=interpreter).stdout.splitlines()
    assert message.startswith("(command line):3: gpushim: ")
    assert (words in message, heal) == (True, "none")


@every_lua
def test_children_are_watched_when_asked(interpreter):
    code = f"""
    local child = [[{interpreter} -e 'require("trainer").train()']]
    local gpushim = require "gpushim"
    os.execute(child)
    gpushim.configure {{ children = true }}
    os.execute(child)
    """
    assert lua(code, interpreter=interpreter).codes == ["no-kernel-image"]


@every_lua
def test_it_sets_no_global(interpreter):
    code = 'setmetatable(_G, { __newindex = function(_, name) error(name) end }); print(require("gpushim").report())'
    assert "findings:   none" in lua(code, interpreter=interpreter).stdout


@every_lua
def test_the_pages_examples(interpreter):
    for example in examples("lua.md", "lua"):
        healthy = lua(example, interpreter=interpreter, **HEALTHY)
        assert (healthy.status, healthy.stderr) == (0, ""), example
        if "train()" in example:
            assert "no-kernel-image" in lua(example, interpreter=interpreter).stdout
