PYTHON ?= python3
BIN := .venv/bin
# pybullet has no wheel for this Python, so pip compiles it. docs/simulator.md has the times behind these flags.
BUILD_FLAGS ?= -O1 -g0 -w -DNDEBUG

define install
	@$(BIN)/python -c "import importlib.util as u, sys; sys.exit(not u.find_spec('pybullet'))" || \
		echo "Installing into .venv. pybullet compiles from source unless pip has cached it: this takes a few minutes."
	@CFLAGS="$(BUILD_FLAGS)" CXXFLAGS="$(BUILD_FLAGS)" $(BIN)/python -m pip install --editable $(1)
endef

.PHONY: sim test check

sim: .venv/installed
	$(BIN)/cmacrt sim --config arm.yaml

test: .venv/installed-dev
	$(BIN)/pytest -n 2 -q

check: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(call install,.)
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(call install,'.[dev]')
	touch $@ .venv/installed
