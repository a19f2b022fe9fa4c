"""`schedule="tune"`: timing other schedules on a call's own arrays, and remembering the winner."""
