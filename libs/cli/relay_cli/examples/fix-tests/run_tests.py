"""Runs the tests, and prints how they went as JSON. Exits with 3 if they fail."""

import json
import os
import subprocess
import sys
import tempfile

# Long output keeps both its ends, since compilers put the cause first, and test runners last.
HEAD_CHARACTERS = 5_000
TAIL_CHARACTERS = 15_000
CANNOT_RUN = (126, 127)
"""The shell's exit codes for a command that is not executable, or not found."""

# The output goes to a file, since a server that the tests leave behind would keep a pipe open.
with tempfile.TemporaryFile() as file:
    code = subprocess.call(os.environ["COMMAND"], shell=True, stdout=file, stderr=file)
    file.seek(0)
    output = file.read().decode(errors="replace")

if len(output) > HEAD_CHARACTERS + TAIL_CHARACTERS:
    output = f"{output[:HEAD_CHARACTERS]}\n[... cut ...]\n{output[-TAIL_CHARACTERS:]}"
if code in CANNOT_RUN:
    sys.exit(f"{output}\nThe shell cannot run the tests. Correct --command.")
print(json.dumps({"passed": code == 0, "exit_code": code, "output": output}))
sys.exit(3 if code else 0)
