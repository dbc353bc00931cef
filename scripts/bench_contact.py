"""The force of repeated contact, over that of the same gains with the true model, as Markdown.

Each cell is the mean force of the worst pass in the second half of the run, over the true model's. Where that is more
than 10% above the worst pass of the first half, the first half's ratio precedes it. "–": the path is out of reach.
"""

import argparse
import itertools

from benchmarks.contact import SCENARIOS, ContactBenchmark, Scenario, get_worst_late_force, open_arm_config
from benchmarks.varied import VARIED
from cmacrt import Fault, InputError
from cmacrt.config.shipped import list_shipped_configs

LEARNERS = {"rigid-body": True, "model-free": False}
STARTS = {"trained": True, "cold": False}
GROWTH_THRESHOLD = 1.1


def measure_cell(
    benchmark: ContactBenchmark, scenario: Scenario, baseline: float, pass_count: int, learner: str, start: str
) -> str:
    try:
        forces = benchmark.measure_forces(scenario, pass_count, rigid_body=LEARNERS[learner], is_trained=STARTS[start])
    except Fault as fault:
        return fault.code.name
    early, late = forces[: len(forces) // 2].max() / baseline, get_worst_late_force(forces) / baseline
    return f"{early:.2f} to {late:.2f}" if late > GROWTH_THRESHOLD * early else f"{late:.2f}"


def main() -> None:
    names = [*VARIED, *list_shipped_configs()]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", choices=names, help="default: all varied and shipped arms")
    parser.add_argument("--scenario", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    parser.add_argument("--learner", nargs="+", choices=LEARNERS, default=list(LEARNERS))
    parser.add_argument("--start", nargs="+", choices=STARTS, default=list(STARTS))
    parser.add_argument("--passes", type=int, default=12, help="at least 2")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    if arguments.passes < 2:
        parser.error(f"--passes must be at least 2, not {arguments.passes}")
    columns = list(itertools.product(arguments.learner, arguments.start))
    print("| arm | contact | true model, N |", " | ".join(map(", ".join, columns)), "|")
    print("| --- | --- |" + " ---: |" * (len(columns) + 1))
    for name in arguments.names or names:
        with open_arm_config(name, arguments.set) as config:
            benchmark = ContactBenchmark(config)
            for scenario_name in arguments.scenario:
                scenario = SCENARIOS[scenario_name]
                try:
                    baseline = benchmark.measure_baseline(scenario)
                    cells = [f"{baseline:.3g}"]
                    cells += [measure_cell(benchmark, scenario, baseline, arguments.passes, *each) for each in columns]
                except InputError:
                    cells = ["–"] * (len(columns) + 1)
                print("|", " | ".join([name, scenario_name, *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
