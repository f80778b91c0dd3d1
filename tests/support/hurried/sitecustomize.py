"""Less garbage collection for the tests' programs. Those about exit, fork and signals lack it.

A program that imports a framework spends a third of its time searching that code for garbage, as
it starts and as it exits.
"""

import atexit
import gc
import sys

gc.set_threshold(50_000)
atexit.register(lambda: "pydantic" in sys.modules and gc.freeze())
