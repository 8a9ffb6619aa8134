"""Runs pytest: once to collect, and in each worker for the tests that the host hands out."""

import gc
import glob
import os
import shlex
import sys
from collections.abc import Generator
from typing import Any

import pytest

from . import pytest_plugins
from .channel import Channel
from .forking import Forker
from .main import Agent
from .pytest_inventory import Inventory
from .pytest_worker import Worker
from .runtime import leave

# Output goes to the host through a pipe, so it survives a crash and forks share no file.
_NO_CAPTURE = "--capture=no"
_OUR_ARGUMENTS = (
    # The other styles take seconds to render a first failure.
    "--tb=native",
    "--color=no",
    # It only warns, and filters, recwarn and xfail defeat even that. `Watch` fails the test.
    "-p",
    "no:threadexception",
    # The host owns time-outs.
    "-o",
    "faulthandler_timeout=0",
)


class Driver:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._settings = agent.settings
        self._forker = Forker(agent.channel, agent.runtime)
        self.inventory = Inventory(
            agent.channel, self._settings["files"], self._settings["fatal_files"]
        )

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> Generator[None]:
        self._agent.channel.send("collecting", file="conftest.py")
        options = early_config.known_args_namespace
        self.inventory.dist = pytest_plugins.switch_off_xdist(options)
        pytest_plugins.drop_coverage_contexts(options)
        if self._settings["role"] == "worker":
            pytest_plugins.keep_coverage_data(options)
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None]:
        pytest_plugins.adapt_options(config, self._settings["seed"])
        defaults = self._settings["default_tests"]
        if defaults and not config.option.file_or_dir:
            config.args = [
                match for name in defaults for match in sorted(glob.glob(name)) or [name]
            ]
        if config.option.pyargs:
            config.args = [_as_module_name(name) for name in config.args]
        return (yield)

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_set_timer(self) -> bool:
        """The host applies pytest-timeout's limits, stretched to suit this interpreter."""
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        agent, config = self._agent, session.config
        items = self.inventory.by_id(session)
        maxfail, config.option.maxfail = config.option.maxfail, 0
        session.__dict__.update(_shouldfail=False, _shouldstop=False)
        agent.end_collecting()
        # Collections in workers would otherwise visit, and so copy, every page of the parent.
        gc.freeze()
        if self._settings["role"] == "worker":
            self._work(session, items, self._settings)
            return True
        agent.announce(
            self.inventory.describe(session, items),
            self.inventory.errors,
            deselected=self.inventory.deselected,
            maxfail=maxfail or 0,
            only_collect=config.option.collectonly,
            hazard=self._forker.hazard(),
            temporary_folder=pytest_plugins.temporary_folder(config),
        )
        if order := self._forker.serve():
            agent.channel = Channel(order["socket"])
            self._work(session, items, order)
            leave()
        return True

    def _work(
        self, session: pytest.Session, items: dict[str, pytest.Item], order: dict[str, Any]
    ) -> None:
        with pytest_plugins.as_worker(session.config, order, like_xdist=bool(self.inventory.dist)):
            Worker(self._agent, session, items).serve()

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._settings["role"] == "collector":
            self._agent.channel.send("summary", **pytest_plugins.coverage_summary(session.config))


def _as_module_name(argument: str) -> str:
    """Lets the id of an installed test, such as `pkg/test_a.py::test_b`, name it to --pyargs."""
    path, separator, rest = argument.partition("::")
    if "/" not in path or os.path.exists(path):
        return argument
    if not any(os.path.exists(os.path.join(folder, path)) for folder in sys.path):
        return argument
    return path.removesuffix(".py").strip("/").replace("/", ".") + separator + rest


def run(agent: Agent) -> None:
    settings = agent.settings
    agent.bytecode.serve_pytest()
    arguments = [*_OUR_ARGUMENTS, f"--basetemp={settings['temporary_folder']}"]
    if settings["default_tests"]:
        # This makes pytest load their conftest.py files before it parses the options.
        arguments += ["-o", f"testpaths={shlex.join(settings['default_tests'])}"]
    if settings["threads"] > 1:
        arguments.append(f"--parallel-threads={settings['threads']}")
    arguments += [*settings["args"], _NO_CAPTURE]
    if settings["role"] == "worker":
        # Whatever else was asked for, a worker must not empty the folder that all share.
        arguments.append(f"--basetemp={settings['temporary_folder']}")
    sys.argv = [pytest.__file__.replace("__init__", "__main__"), *arguments]
    driver = Driver(agent)
    status = pytest.main(arguments, plugins=[driver, driver.inventory])
    leave(0 if status in (0, 1, 5) else int(status))
