"""What round 1 does not wait for. benchmarks/startup.py has the times."""

import subprocess
import sys

SLOW = {"torch._dynamo", "sympy", "opacus", "sklearn", "pandas", "pyarrow", "matplotlib", "ray", "fedpriv.report"}
FOR_PRIVACY = {"dp_accounting", "scipy.optimize", "scipy.stats"}
PROGRAM = """
import sys
from fedpriv.cli import bar, main

def stop(self, line):
    print(*sys.modules)
    raise KeyboardInterrupt

bar.Bar.round = stop
for privacy in ("none", "central", "local", "distributed"):
    assert main(["run", f"privacy={privacy}", "rounds=20", "cohort=5", "model.hidden=[4]"]) == 130
"""


def test_round_one_comes_before_the_slow_imports(tmp_path):
    printed = subprocess.run([sys.executable, "-c", PROGRAM], cwd=tmp_path, check=True, capture_output=True, text=True)
    plain, *_, private = (set(line.split()) for line in printed.stdout.splitlines())
    assert not plain & (SLOW | FOR_PRIVACY)
    assert private & (SLOW | FOR_PRIVACY) == FOR_PRIVACY
