"""A script that runs a command several times at once, and kills them all once its standard input is ready.

The driver holds the other end, so its workers end however it does, even those too stuck to notice.
"""

import subprocess
import sys

if __name__ == "__main__":
    count, *command = sys.argv[1:]
    workers: list[subprocess.Popen[bytes]] = []
    try:
        workers.extend(subprocess.Popen(command, stdin=subprocess.DEVNULL) for _ in range(int(count)))
        sys.stdin.buffer.read(1)
    finally:
        for worker in workers:
            worker.kill()
        for worker in workers:
            worker.wait()
