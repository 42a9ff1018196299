"""A tuner's trials in step 1, against PyTorch's counters. The stand-ins have no cuDNN, so the scene imitates it."""

import json

from machines import MIB
from torch_runs import Training


def ask(machine, *words):
    return json.loads(machine.run("layermem", *words, "--space=cuda:0", "--format=json").stdout)


def steady_peak(run):
    return max(run.step_peaks()[1][1:])


def test_a_trial_is_shown_apart_from_the_steady_peak(machine):
    run = Training(machine, "tuned")
    run.check_peaks()
    assert run.profile.gpu["steady_peak_bytes"] == steady_peak(run)
    folder = run.folder / "layermem-out"
    findings = ask(machine, "report", folder)["findings"]
    assert [(each["kind"], each["bytes"]) for each in findings] == [("one_off", 8 * 48 * MIB), ("one_off", 0)]
    assert "2 out-of-memory errors. All were caught in step 1" in findings[1]["message"]
    for form in ("text", "markdown", "html"):
        report = machine.run("layermem", "report", folder, f"--format={form}").stdout
        assert f"Steady peak {steady_peak(run) / MIB:.1f} MiB, after step 1" in report
    assert "in step 1 only" in machine.run("layermem", "report", folder, "--format=csv").stderr
    assert "in step 1 only" in machine.run("layermem", "report", folder, "--format=trace").stdout


def test_the_batch_that_fits_is_that_of_the_steady_steps(machine):
    folders = [Training(machine, "tuned", batch=batch).folder / "layermem-out" for batch in (4, 8)]
    answer = ask(machine, "plan", *folders, "--fit=1GiB", "--vary=batch", "--peak-only", "--margin=0")["plan"]
    real = Training(machine, "tuned", batch=int(answer["value"]))
    assert answer["peak_bytes"] == steady_peak(real)
    assert 1024 * MIB - steady_peak(real) < steady_peak(real) / int(answer["value"])


def test_advice_is_about_the_steady_steps(machine):
    run = Training(machine, "tuned")
    answer = ask(machine, "advise", run.folder / "layermem-out", "--fit=100MiB", "--peak-only")
    assert (answer["plan"]["peak_bytes"], answer["advice"]) == (steady_peak(run), [])
