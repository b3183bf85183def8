import subprocess

import pytest


@pytest.mark.parametrize(
    ("mode", "sanitizer", "expected"),
    [
        ("shuffle", "thread", "2016 2080\n"),
        ("barrier", "thread", "63 62\n"),
        ("race", "thread", "data race"),
        ("overrun", "address", "global-buffer-overflow"),
    ],
)
def test_the_shim_runs_good_kernels_and_catches_bad_ones(host_program, mode, sanitizer, expected):
    run = subprocess.run(
        [*host_program("self_check", sanitizer), mode], capture_output=True, text=True
    )
    faulty = mode in ("race", "overrun")
    assert bool(run.returncode) == faulty
    assert expected in (run.stderr if faulty else run.stdout)
