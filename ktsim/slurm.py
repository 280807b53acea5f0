"""What Slurm tells a process through its environment, and asking it for another turn."""

import logging
import os
import subprocess

logger = logging.getLogger(__name__)

MOST_REQUEUES = 10  # or a step that outlasts the time limit would be tried for ever


def job_id() -> str | None:
    """It stays the same when the job is requeued, and differs within an array."""
    return os.environ.get("SLURM_JOB_ID")


def copies() -> int:
    """How many processes srun has started with this one. SLURM_NTASKS says only how many it may."""
    return int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))


def requeue() -> None:
    """Slurm then ends all of the job's processes with SIGTERM, and later runs its script again."""
    if int(os.environ.get("SLURM_PROCID", 0)) or int(os.environ.get("LOCAL_RANK", 0)):
        return  # the first process asks for all
    if int(os.environ.get("SLURM_RESTART_COUNT", 0)) >= MOST_REQUEUES:
        logger.warning("Not requeued, after %d turns. Give the job more time.", MOST_REQUEUES)
        return
    logger.info("Asking Slurm to requeue job %s.", job_id())
    try:
        subprocess.run(["scontrol", "requeue", str(job_id())], check=True, timeout=60)
    except (OSError, subprocess.SubprocessError) as error:
        logger.warning("Not requeued: %s", error)
