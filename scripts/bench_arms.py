"""cmacrt on its defaults, beside PD and PD + URDF, on the varied set or shipped arms: RMS error in mrad, as Markdown.

"frozen" is one more cycle with learning off, and "new" a motion that it has not seen, also with learning off.
"contact" is the fraction of the learning run that the controller reported as contact; these arms touch nothing.
"""

import argparse
import math
from contextlib import nullcontext, suppress
from dataclasses import replace

from benchmarks.laws import make_true_model_law
from benchmarks.varied import VARIED, open_varied_config
from cmacrt.config import Config, load_config
from cmacrt.config.shipped import list_shipped_configs
from cmacrt.sim.arm import Arm
from cmacrt.sim.loop import Diverged, make_computed_torque_law, make_pd_law
from cmacrt.sim.motions import make_motion
from cmacrt.sim.traces import error_by_cycle
from cmacrt.workflows.simulate import run_simulation

HEADINGS = ["arm", "PD", "PD + URDF", "true model", "learner", "cycle 1", "cycle 2", "last", "frozen", "new", "contact"]
LEARNERS = {"default": {}, "model-free": {"memory.rigid_body": False}}


def format_error(error_mrad: float) -> str:
    return "–" if math.isnan(error_mrad) else f"{error_mrad:.3g}"


def measure_baselines(config: Config) -> list[str]:
    """Return the error of each fixed law in its second cycle."""
    errors = [math.nan] * 3
    for index in range(len(errors)):
        with suppress(Diverged), Arm(config) as arm:
            if law := (make_pd_law(config), make_computed_torque_law(config), make_true_model_law(arm))[index]:
                errors[index] = error_by_cycle(arm, law, replace(make_motion(config), cycles=2))[-1]
    return list(map(format_error, errors))


def measure_learner(config: Config) -> list[str]:
    result = run_simulation(config, baseline=False, frozen=True)
    run = result.learning
    first, second = [*run.errors.by_cycle_mrad, math.nan, math.nan][:2]
    errors = first, second, run.error_mrad, result.frozen_error_mrad, result.new_motion_error_mrad
    return [*map(format_error, errors), run.stopped or f"{result.traces.contact_fraction:.1%}"]


def main() -> None:
    names = [*VARIED, *list_shipped_configs()]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", choices=names, help="default: the varied set")
    parser.add_argument("--learner", choices=LEARNERS, help="default: with and without the rigid-body layer")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    print("|", " | ".join(HEADINGS), "|\n| --- |" + " ---: |" * (len(HEADINGS) - 1))
    for name in arguments.names or VARIED:
        with open_varied_config(name) if name in VARIED else nullcontext(name) as source:
            config = load_config(source, arguments.set)
            cells = [name, *measure_baselines(config)]
            for learner in [arguments.learner] if arguments.learner else LEARNERS:
                errors = measure_learner(load_config(config, LEARNERS[learner]))
                print("|", " | ".join([*cells, learner, *errors]), "|", flush=True)
                cells = [""] * len(cells)


if __name__ == "__main__":
    main()
