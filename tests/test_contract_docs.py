import json
import re
import subprocess

from narrows.contract.lease import STILL_RUNS
from narrows.contract.request import Request
from tests.project import REPOSITORY

CONTRACT = (REPOSITORY / "docs/contract.md").read_text()


def test_the_worked_hash_is_what_sha256sum_and_the_kernel_both_compute():
    command, request, hash = re.search(
        r"(printf .* '(\{.*)' \| sha256sum)\n# (\w+)", CONTRACT
    ).groups()
    assert subprocess.check_output(["bash", "-c", command], text=True).split()[0] == hash
    assert Request(**json.loads(request)).hash == hash


def test_the_failure_table_is_the_kernels():
    for health, risks in STILL_RUNS.items():
        cells = " \\| ".join("runs" if r in risks else "refused" for r in ("R0", "R1", "R2"))
        assert re.search(rf"`{health}`[^|]*\| {cells} ", CONTRACT)
