"""The automatic schedulers. They only add directives, as a user would."""
