"""Refuses GPU drivers in a forked child, which would wait for ever for the threads of its parent's.

This loads no driver, so that it can be imported before any fork.
"""

import os
import sys

from pipe.errors import DeviceError


class ForkGuard:
    def __init__(self, driver: str, *modules: str) -> None:
        """Once one of `modules` is loaded, the program may have used the driver by itself."""
        self._driver, self._modules = driver, modules
        self._is_used = self.is_forked = False
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._after_fork)

    def note_use(self) -> None:
        self._is_used = True

    def refuse_if_forked(self) -> None:
        if self.is_forked:
            raise DeviceError(
                f"{self._driver} does not work in a process forked from one that used it; start workers with "
                "multiprocessing's 'spawn' or 'forkserver' method, or use the cpu target"
            )

    def _after_fork(self) -> None:
        self.is_forked = self._is_used or any(name in sys.modules for name in self._modules)
