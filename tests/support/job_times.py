"""When a device's engines ran which jobs, from the machine's events."""

import numpy as np

from ringcheck_models.events import JobEnded, JobStarted
from ringcheck_protocol.jobs import DmaJob


def record_jobs(device):
    """A list that gains each of the contexts' jobs, with its first and last cycle."""
    jobs, running = [], {}

    def note_end(event):
        if (started := running.pop(event.source)).job.context_id:
            jobs.append((started.job, started.cycle, event.cycle))

    device.bench.machine.subscribe(JobStarted, lambda event: running.update({event.source: event}))
    device.bench.machine.subscribe(JobEnded, note_end)
    return jobs


def hidden_share_of_copying(jobs):
    """Of the cycles in which a channel is busy, the share in which a core is too."""
    copying, computing = np.zeros((2, max(end for _, _, end in jobs)), bool)
    for job, start, end in jobs:
        (copying if isinstance(job, DmaJob) else computing)[start:end] = True
    return computing[copying].mean()
