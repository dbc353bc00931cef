from cmacrt.control.codes import Code, Pause
from scripts.fuzz_ticks import run_fuzzer


def test_hostile_ticks_give_finite_commands_within_the_limits_and_a_state_that_loads():
    code_counts, pause_counts = run_fuzzer(400_000, seed=0, batch_ticks=12_500)  # two controllers of each learner
    assert {code for code in Code if not code_counts[code]} <= {Code.WRONG_LENGTH, Code.COLLISION}
    assert pause_counts[Pause.NONE] > 20_000 and pause_counts[Pause.CONTACT] > 0
