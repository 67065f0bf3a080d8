"""Takes one package's normalised name. Each gets a process of its own, so that none can help or harm another."""

import sys

from ..common import events, loading

if __name__ == "__main__":
    events.run(lambda: loading.load(sys.argv[1], whole=True))
