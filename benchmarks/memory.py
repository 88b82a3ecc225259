"""Peak memory of `fedpriv run` under central DP, as the cohort and the rounds grow. It includes the data.

python benchmarks/memory.py MNIST_FOLDER [key=value ...]
"""

import os
import subprocess
import sys
import tempfile

CASES = [(10, 5), (500, 5), (5000, 5), (10, 500)]  # cohort and rounds


def peak_megabytes(settings: list[str]) -> float:
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "fedpriv", "run", *settings, f"out={out}"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as child:
            _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"This failed: {' '.join(command)}")
    return usage.ru_maxrss / 1000  # Linux counts in kilobytes


def main() -> None:
    shared = [
        "data=mnist",
        f"data.path={sys.argv[1]}",
        "clients=6000",
        "privacy=central",
        "eval_every=0",
        *sys.argv[2:],
    ]
    print("| cohort | rounds | peak, MB |\n| --- | --- | --- |")
    for cohort, rounds in CASES:
        peak = peak_megabytes([*shared, f"cohort={cohort}", f"rounds={rounds}"])
        print(f"| {cohort} | {rounds} | {peak:.0f} |", flush=True)


if __name__ == "__main__":
    main()
