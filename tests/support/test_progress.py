import threading
import time

from kernelscope.support import progress


def test_work_that_runs_aside_says_what_it_begins_and_leaves_the_step_alone(capsys, monkeypatch):
    def build():
        with progress.aside(), progress.showing("Building", logged=True):
            progress.step("timing tactics")
            time.sleep(0.2)

    monkeypatch.setattr(progress, "HEARTBEAT_S", 0.05)
    with progress.showing("Searching", lasting=True):
        progress.step("checking")
        (thread := threading.Thread(target=build)).start()
        thread.join()
    said = capsys.readouterr().err
    assert said.count("Building") == 1 and "s): checking" in said and "tactics" not in said
