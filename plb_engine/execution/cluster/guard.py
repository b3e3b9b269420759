"""A script that runs a command several times at once, and kills them all once its standard input is ready.

The driver holds the other end, so its workers end however it does, even those too stuck to notice. One that dies
early is started again, a few times, since the driver would otherwise wait a minute for it.
"""

import os
import subprocess
import sys
import threading

_STARTS = 3

if __name__ == "__main__":
    count, *command = sys.argv[1:]
    workers: list[subprocess.Popen[bytes]] = []
    try:
        driver = threading.Thread(target=os.read, args=(0, 1), daemon=True)
        driver.start()
        while driver.is_alive():
            running = sum(worker.poll() is None for worker in workers)
            if running < int(count) and len(workers) < _STARTS * int(count):
                workers.append(subprocess.Popen(command, stdin=subprocess.DEVNULL))
            else:
                driver.join(0.2)
    finally:
        for worker in workers:
            worker.kill()
        for worker in workers:
            worker.wait()
