"""Whether a saved memory can start a controller warm."""

from cmacrt.config import Config, load_config
from cmacrt.control import saving
from cmacrt.errors import InputError


def explain_warm_start_refusal(name: str, config: Config | None, origin: saving.Origin) -> str | None:
    """Return why a controller with `config` would refuse a memory; with no config, why every controller would."""
    if config is None:
        config = load_config(origin.basis, {"robot.gravity_compensated": origin.torque == saving.WITHOUT_GRAVITY})
    try:
        saving.check_torque_kind(name, config, origin)
    except InputError as refusal:
        return str(refusal)
    return None
