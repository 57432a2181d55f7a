"""Carries out a scan's steps, and decides whether the result may stand in for a cold start."""

from __future__ import annotations

import importlib
import os
import sys
import warnings
from collections.abc import Collection
from dataclasses import dataclass

from . import ColdStartError, libraries
from .fork_safety import check_fork_safety, open_descriptors
from .held_imports import set_warning_filters
from .libraries import top_level
from .recording import Recording, record_import
from .scan import Program, Scan, scan
from .sources import shown
from .steps import FilterWarnings, ImportLibrary, SetVariable, Step
from .survey import survey


class LazyPartError(Exception):
    """A lazily loaded part must not have been preloaded, and an import cannot be undone."""


@dataclass(frozen=True)
class Plan:
    program: Program
    vouched: list[str]
    task_variables: frozenset[str]
    # Why lazily loaded parts are to be left alone, if an earlier try found a reason.
    lazy_part_problem: str | None


class Preloader:
    """Raises ColdStartError or LazyPartError from `run`, after which the process is of no use."""

    def __init__(self, plan: Plan, startup_modules: Collection[str]) -> None:
        self.imports: list[Recording] = []
        self.extras: list[Recording] = []
        self._plan = plan
        self._scan: Scan = scan(plan.program, plan.vouched, plan.task_variables)
        self._steps_done: list[Step] = []
        self._names: list[str] = []
        self._remarks: list[str] = []
        # The hook's own imports count too: the program will find them loaded.
        self._sought = {top_level(name) for name in sys.modules if name not in startup_modules}
        self._descriptors = open_descriptors()

    def run(self) -> str:
        """Returns a description of what was preloaded."""
        self._check_worthwhile()
        variables, filters = dict(os.environ), list(warnings.filters)
        self._run_steps()
        for module in self._plan.vouched:
            if module not in sys.modules:
                self.extras.append(self._import(ImportLibrary(module), module))
        lazy_parts, written_later = self._choose_lazy_parts()
        for module in lazy_parts:
            self._import_lazy_part(module, written_later)
        try:
            check_fork_safety(self._descriptors)
        except ColdStartError as error:
            if lazy_parts:
                raise LazyPartError(f"{', '.join(lazy_parts)} not preloaded: {error}") from error
            raise

        # The program makes its own settings, and the libraries' are replayed between them.
        for name in os.environ.keys() - variables.keys():
            del os.environ[name]
        os.environ.update(variables)
        set_warning_filters(filters)
        names = ", ".join(dict.fromkeys(self._names))
        return "; ".join([f"preloaded {names}", *self._remarks])

    def is_stale(self) -> bool:
        sources = self._scan.sources
        if sources.changed():
            return True
        if self._sought.isdisjoint(sources.own_names()):
            return False
        importlib.invalidate_caches()
        return sources.shadowing_file(self._sought) is not None

    def _check_worthwhile(self) -> None:
        for module in self._plan.vouched:
            if top_level(module) in libraries.NEVER:
                raise ColdStartError(f"{top_level(module)} cannot be preloaded")
            if self._scan.sources.is_own(top_level(module)):
                raise ColdStartError(f"{module} is the program's own code, so it is not preloaded")
        if self._plan.vouched or any(
            isinstance(step, ImportLibrary) and top_level(step.module) in libraries.HEAVY
            for step in self._scan.steps
        ):
            return
        stop = self._scan.stop
        wanted = sorted(libraries.HEAVY & survey(self._scan, self._plan.vouched).words)
        if stop is None or not wanted:
            raise ColdStartError("the program imports no library that is worth preloading")
        library = next((name for name in ("torch", "tensorflow") if name in wanted), wanted[0])
        raise ColdStartError(f"{stop.place} {stop} before {library}{stop.advice}")

    def _run_steps(self) -> None:
        for step in self._scan.steps:
            match step:
                case SetVariable(name, value, only_if_unset):
                    if not (only_if_unset and name in os.environ):
                        os.environ[name] = value
                case FilterWarnings(function, arguments, keywords):
                    getattr(warnings, function)(*arguments, **keywords)
                case ImportLibrary():
                    recording = self._import(step, top_level(step.module))
                    self.imports.append(recording)
                    if recording.error is not None:
                        # The program now takes a path that the scan did not.
                        return
            self._steps_done.append(step)

    def _import(self, step: ImportLibrary, shown_as: str) -> Recording:
        self._check_shadowing({top_level(step.module)})
        recording = record_import(step)
        self._check_shadowing(recording.sought)
        error = recording.error
        if step.may_fail and isinstance(error, ImportError):
            # The task will repeat the failing import, and print for itself.
            if any(recording.output.values()):
                raise ColdStartError(f"importing {step.module} failed: {error}")
        elif error is not None:
            raise ColdStartError(f"importing {step.module} failed: {type(error).__name__}: {error}")
        if per_task := recording.variables_read & self._plan.task_variables:
            raise ColdStartError(
                f"importing {step.module} reads {min(per_task)}, which differs between tasks"
            )
        self._names.append(shown_as)
        return recording

    def _check_shadowing(self, sought: set[str]) -> None:
        self._sought |= sought
        if path := self._scan.sources.shadowing_file(self._sought):
            raise ColdStartError(f"{shown(path)} shadows a module that preloading imports")

    def _choose_lazy_parts(self) -> tuple[list[str], set[str]]:
        """Returns them, and the variables that the program may change before they would load."""
        candidates = [
            part
            for part in libraries.LAZY_PARTS
            if part.library in sys.modules and part.module not in sys.modules
        ]
        if not candidates:
            return [], set()
        found = survey(self._scan, self._plan.vouched)
        modules = [part.module for part in candidates if part.signs & found.words]
        if not modules:
            return [], set()
        settled = {step.node for step in self._steps_done if isinstance(step, SetVariable)}
        written = {name for node, name in found.writes if node not in settled}
        problem = self._plan.lazy_part_problem
        if None in written or not found.complete:
            problem = f"{', '.join(modules)} not preloaded: the program may change any variable"
        if problem is not None:
            self._remarks.append(problem)
            return [], set()
        return modules, {name for name in written if name is not None}

    def _import_lazy_part(self, module: str, written_later: set[str]) -> None:
        try:
            recording = self._import(ImportLibrary(module, importer=top_level(module)), module)
        except ColdStartError as error:
            raise LazyPartError(f"{module} not preloaded: {error}") from error
        if changed := recording.variables_read & written_later:
            raise LazyPartError(
                f"{module} not preloaded: it reads {min(changed)}, which the program sets"
            )
        self.extras.append(recording)
