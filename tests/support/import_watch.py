"""Import this first in a program. At exit it prints each module that our threads have imported."""

import atexit
import sys
import threading

sought = []


class Watcher:
    def find_spec(self, name, path=None, target=None):
        if threading.current_thread().name.startswith("spanloom"):
            sought.append(name)


@atexit.register
def report():
    # A search for a module that is not installed leaves nothing for the app to see.
    print("imported by our threads:", sorted(sys.modules.keys() & set(sought)))


sys.meta_path.insert(0, Watcher())
