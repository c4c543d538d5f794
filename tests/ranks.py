"""Run a module on several ranks, as `torchrun -m` does. Arguments: RANKS MODULE ...

The ranks are forked once its imports are done, which would otherwise take most of a test's time.
"""

import os
import runpy
import sys
from importlib import import_module

from tests.helpers import free_port

if __name__ == "__main__":
    _, ranks, *sys.argv = sys.argv
    os.environ |= {"WORLD_SIZE": ranks, "LOCAL_WORLD_SIZE": ranks, "GROUP_RANK": "0"}
    os.environ |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    os.environ |= {"TORCHELASTIC_RUN_ID": "forked"}
    import_module(module := sys.argv[0])
    del sys.modules[module]
    for rank in map(str, range(int(ranks))):
        if not os.fork():
            os.environ |= {"RANK": rank, "LOCAL_RANK": rank}
            runpy.run_module(module, run_name="__main__", alter_sys=True)
            sys.exit()
    sys.exit(any(os.wait()[1] for _ in range(int(ranks))))
