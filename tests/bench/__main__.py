import pkgutil
import sys
from importlib import import_module
from pathlib import Path

import pytest

known = [module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)])]
known = [name for name in known if name not in {"__main__", "timing"}]
for name in sys.argv[1:] or known:
    if name not in known:
        sys.exit(f"there is no benchmark {name!r}; they are {', '.join(known)}")
    print(f"== {name}", flush=True)
    try:
        import_module(f"bench.{name}").main()
    except pytest.skip.Exception as reason:
        print(f"skipped: {reason}")
