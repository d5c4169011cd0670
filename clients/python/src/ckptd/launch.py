"""The id that the ranks of one launch share, so that files of two launches never meet."""

import hashlib
import os
import re
import uuid

# Each launcher's job id, and what else tells one start of that job from the next.
_LAUNCHERS = {
    "SLURM_JOB_ID": ("SLURM_STEP_ID", "SLURM_RESTART_COUNT"),
    "PBS_JOBID": (),
    "LSB_JOBID": (),
    "PMIX_NAMESPACE": (),
    "OMPI_MCA_ess_base_jobid": (),
    "TORCHELASTIC_RUN_ID": (),
}


def shared_attempt() -> str | None:
    """CKPTD_ATTEMPT, or else the launcher's job id, if there is either."""
    if attempt := os.environ.get("CKPTD_ATTEMPT"):
        return as_name(attempt)
    for variable, others in _LAUNCHERS.items():
        if os.environ.get(variable, "none") not in ("", "none"):
            names = (variable, *others, "TORCHELASTIC_RESTART_COUNT")
            return as_name("-".join(os.environ[name] for name in names if os.environ.get(name)))
    return None


def new_attempt() -> str:
    """A job id outlives a restart in place, so this adds a salt. One rank tells it to the rest."""
    shared, salt = shared_attempt(), uuid.uuid4().hex
    return as_name(f"{shared}-{salt}" if shared else salt)


def as_name(text: str) -> str:
    if re.fullmatch(r"[A-Za-z0-9._-]{1,128}", text):
        return text
    return hashlib.sha256(text.encode()).hexdigest()[:32]
