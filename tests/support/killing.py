"""Runs a training script, and kills it as soon as a step's save is in the spool or committed.

killing.py STEP spooled|committed SCRIPT [ARGUMENT...]
"""

import os
import runpy
import signal
import sys

from ckptd.saver import Saver


def die_at(step, stage, before=lambda: None):
    submit = Saver.submit

    def submit_and_die(saver, info, files):
        if info.step == step and stage == "spooled":
            saver.wait()
            saver._advance_all = lambda entries: None
        submit(saver, info, files)
        if info.step == step:
            saver.wait_for_room() if stage == "spooled" else saver.wait()
            before()
            os.kill(os.getpid(), signal.SIGKILL)

    Saver.submit = submit_and_die


if __name__ == "__main__":
    die_at(int(sys.argv[1]), sys.argv[2])
    sys.argv = sys.argv[3:]
    runpy.run_path(sys.argv[0], run_name="__main__")
