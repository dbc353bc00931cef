"""Find the configs and robot models that come with cmacrt."""

from importlib.util import find_spec
from pathlib import Path

from cmacrt.model.paths import PACKAGE_SCHEME, resolve_package_uri

_PACKAGE = Path(__file__).resolve().parents[1]
_ROOT = _PACKAGE / "shipped" if (_PACKAGE / "shipped").is_dir() else _PACKAGE.parent  # a wheel, or the checkout


def list_shipped_configs() -> dict[str, Path]:
    return {path.name: path for path in sorted((_ROOT / "configs").glob("*.yaml"))}


def find_shipped_config(name: object) -> Path | None:
    """Return the shipped config called `name`, unless `name` is an existing file."""
    if not isinstance(name, str | Path) or Path(name).is_file():
        return None
    configs = list_shipped_configs()
    return configs.get(str(name)) or configs.get(f"{name}.yaml")


def find_urdf(name: str) -> Path:
    """Resolve a path, a `package://` URI, or the name of a model that comes with cmacrt or with pybullet.

    If there is no such file, return `name` as a path.
    """
    if name.startswith(PACKAGE_SCHEME):
        return resolve_package_uri(name, Path()) or Path(name)
    pybullet_data = find_spec("pybullet_data")
    pybullet_directories = (pybullet_data and pybullet_data.submodule_search_locations) or []
    directories = [Path(), _ROOT / "sims" / "models", *map(Path, pybullet_directories)]
    return next((directory / name for directory in directories if (directory / name).is_file()), Path(name))
