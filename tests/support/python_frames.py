"""Compares the trail's frames with Python's own, in whichever Python is given."""

import json

# Generators, a coroutine, an __init__, a comprehension, a thread, long functions, and names in each width of text.
JOB = """
import asyncio, traceback
def leaf(kernel):
    global expected; expected = traceback.extract_stack(); launch(kernel)
source = "def long_one(call, kernel):\\n" + "    x = 1\\n" * 300 + "\\n" * 400 + "    return [\\n        call(\\n each)"
source += " for each in [kernel]]\\n"
def through(name, call):
    scope = {}
    exec(compile(source, name, "exec"), scope)
    return lambda kernel: scope["long_one"](call, kernel)
chain = through("caf\\xe9.py", through("\\u6a21\\u578b.py", through("\\U0001f680.py", leaf)))
class Größe:
    def __init__(self, kernel):
        for _ in self.generate(kernel):
            pass
    def generate(self, kernel):
        try:
            yield 1
        finally:
            chain(kernel)
async def coroutine(kernel): Größe(kernel)
def größer():
    for kernel in ["good"] * 200 + ["bad_read"]:
        asyncio.run(coroutine(kernel))
thread = threading.Thread(target=größer)
thread.start(), thread.join()
json.dump([[each.filename, each.lineno, each.name] for each in reversed(expected)], open("expected.json", "w"))
"""

# Each turn's code is freed before the next is made, and so tends to get its address.
REUSED = """
for turn in range(50):
    text = "\\n" * turn + "launch(name)"
    exec(compile(text, "cell.py", "exec"), {"launch": launch, "name": "bad_read" if turn == 49 else "good"})
"""


def check_frames(job, python):
    fault = job.fault(JOB, python=python, PYTHONUTF8=1)
    expected = json.loads((job.folder / "expected.json").read_text())
    assert [[each["file"], each["line"], each["function"]] for each in fault["launched_at"][1:]] == expected
    assert job.fault(REUSED, python=python)["launched"] == "cell.py:50 in <module>"
