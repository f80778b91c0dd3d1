"""Import this first in a program. At exit it prints each module that our threads have imported."""

import atexit
import sys
import threading

sought = []


class Watcher:
    def find_spec(self, name, path=None, target=None):
        thread = threading.current_thread()
        # The second kind answers the child processes of a recorded test.
        if thread.name.startswith("spanloom") or "process_request_thread" in thread.name:
            sought.append(name)


@atexit.register
def report():
    # A search for a module that is not installed leaves nothing for the app to see.
    print("imported by our threads:", sorted(sys.modules.keys() & set(sought)))


sys.meta_path.insert(0, Watcher())
