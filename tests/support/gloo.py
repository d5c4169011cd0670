"""For the programs that tests run as ranks of torch.distributed."""

import time


def let_threads_finish():
    """Call it last. A thread of gloo frees a collective's tensors after the call has returned, and
    aborts the process if Python has begun to shut down by then."""
    time.sleep(0.3)
