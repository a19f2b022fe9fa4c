"""Hand schedules for Halide on a CPU. Each gets Halide's Funcs by name, with the Params as constants."""

from . import classics, second_set, unseen

SCHEDULES = {
    schedule.__name__: schedule for group in (classics, second_set, unseen) for schedule in group.SCHEDULES
}
