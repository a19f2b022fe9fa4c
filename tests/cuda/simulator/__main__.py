"""python -m tests.cuda.simulator python -m tests.fuzz --target cuda"""

import subprocess
import sys
import tempfile

from tests.cuda.simulator import environment

with tempfile.TemporaryDirectory() as folder:
    sys.exit(subprocess.run(sys.argv[1:], env=environment(folder)).returncode)
