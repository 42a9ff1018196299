"""forks.py N: forks N children, as a data loader does, while a thread prefetches to the GPU. Prints how many end."""

import os
import signal
import sys
import threading
import time

import torch


def prefetch():
    while not done.is_set():
        torch.empty(4096, device="cuda").add_(1)


def child_ends():
    time.sleep(0.002)
    if (child := os.fork()) == 0:
        os._exit(0)
    for _ in range(2000):
        if os.waitpid(child, os.WNOHANG)[0] != 0:
            return True
        time.sleep(0.005)
    os.kill(child, signal.SIGKILL)
    return False


torch.empty(1, device="cuda")
done, ended = threading.Event(), 0
thread = threading.Thread(target=prefetch)
thread.start()
while ended < int(sys.argv[1]) and child_ends():
    ended += 1
done.set()
thread.join()
print(ended, "ended")
