"""The ticks that a paced loop misses while it saves, as a Markdown table. Run it on an idle machine."""

import argparse
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cmacrt import Controller
from cmacrt.runtime.budget import make_synthetic_inputs
from cmacrt.runtime.pacing import Pacer
from cmacrt.runtime.scheduling import RealTime

SAVES, TICKS_A_SAVE = 60, 50


def missed(how: str, cpu: int | None, path: Path) -> int:
    controller = Controller.from_config("arm.yaml")
    ticks, pacer = make_synthetic_inputs(controller.config, SAVES * TICKS_A_SAVE), Pacer(controller.config)
    with ThreadPoolExecutor(1) as other:
        saves = [other.submit(path.touch)]  # Its thread starts before the loop is pinned.
        with RealTime(cpu).apply():
            for tick, arguments in enumerate(ticks):
                pacer.wait_for_deadline()
                controller.step(*arguments)
                if tick % TICKS_A_SAVE == 0 and how != "no saves":
                    beside = how == "another thread"
                    saves.append(other.submit(controller.save, path) if beside else controller.save_in_background(path))
                pacer.finish_tick()
    for save in saves:
        save.result()
    return pacer.get_pacing().missed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpu", type=int, default=1, help="the core of the pinned loop")
    ways, pinned = ("no saves", "save_in_background", "another thread"), parser.parse_args().cpu
    print("| loop |", " | ".join(ways), "|\n| --- |" + " ---: |" * len(ways))
    with tempfile.TemporaryDirectory() as folder:
        for name, cpu in ("pinned", pinned), ("not pinned", None):
            print(f"| {name} |", " | ".join(str(missed(how, cpu, Path(folder, "arm.cmac"))) for how in ways), "|")
