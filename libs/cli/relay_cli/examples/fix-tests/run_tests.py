"""Runs the tests, and prints how they went as JSON. Exits with 3 if they fail."""

import json
import os
import subprocess
import sys
import tempfile

HEAD_CHARACTERS, TAIL_CHARACTERS = 5_000, 15_000
"""Compilers put the cause first, and test runners last."""
CANNOT_RUN = (126, 127)

# A pipe would stay open for as long as any server that the tests leave behind.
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
