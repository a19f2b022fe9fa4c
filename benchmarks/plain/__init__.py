"""What users write in five lines, with no schedule, beside the library call that they would make instead.

job = JOBS["argmax_f32"]()
run = job.compile()
job.call(run)
print(run.loop_nest())
"""

from collections.abc import Callable

from . import fresh, moving, products, reductions, resampling, twins, unseen
from .job import Job

JOBS: dict[str, Callable[[], Job]] = {
    name: job
    for kind in (reductions, products, moving, resampling, twins, fresh, unseen)
    for name, job in kind.JOBS.items()
}
