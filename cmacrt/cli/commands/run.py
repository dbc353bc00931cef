"""`cmacrt run`."""

from cmacrt.cli.loop_options import Frozen, SessionOptions, exit_on_failure, load_named_config
from cmacrt.cli.options import ConfigFile, Json, Overrides, Report


def command(
    *,
    config: ConfigFile,
    overrides: Overrides = None,
    session: SessionOptions,
    frozen: Frozen = False,
    report: Report = None,
    as_json: Json = False,
) -> None:
    """Run the config's motion on a robot, after a slow move from where the arm is."""
    from cmacrt.report.console import print_json, show_progress
    from cmacrt.report.run import describe_run, print_run, print_start_notice
    from cmacrt.workflows.run import run_motion

    options, settings = session.to_loop_options(), load_named_config(config, overrides, as_json)
    session.check_outputs(config, settings, report)
    with show_progress("Running") as advance:
        result = run_motion(
            settings, options, frozen=frozen, traces=bool(report), on_start=print_start_notice, progress=advance
        )
    with exit_on_failure(result.failure):
        if report:
            from cmacrt.report.html.document import write_page
            from cmacrt.report.html.simulate import make_page

            write_page(make_page(result.summary, config, "run"), report)
        if as_json:
            print_json(describe_run(result, config))
        else:
            print_run(result)
