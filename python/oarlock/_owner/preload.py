"""Chooses the libraries that the warm interpreter imports on behalf of a call."""

import dis
import importlib.util
import sys
from collections.abc import Iterable, Iterator
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType

from oarlock._call import is_installed
from oarlock._pickling import Parcel, nested_code
from oarlock._startup._oarlock_startup.warm.libraries import HEAVY

# Importing one of these loads none of its subpackages.
_IN_PARTS = {"scipy", "sklearn"}
_LOOKUPS = {"LOAD_ATTR", "LOAD_DEREF", "LOAD_FAST", "LOAD_GLOBAL", "LOAD_METHOD", "LOAD_NAME"}
_SETTERS = {"load_dotenv", "putenv", "unsetenv"}
_READING_METHODS = {"copy", "get", "items", "keys", "values"}


def choose_preload(
    hook: Parcel | None, call: Iterable[Parcel], forms_torch_group: bool, earlier: list[str]
) -> list[str]:
    """Keeps to the `earlier` run's choice where it can, since a change costs a new interpreter."""
    of_hook, of_call = _Reach([hook] if hook else []), _Reach(call)
    # Something must be named for the tasks to start warm at all, and each of them needs this.
    always = ["cloudpickle"]
    if of_hook.may_set_variables:
        return always
    if forms_torch_group:
        always += ["numpy", "torch"]
    if of_call.may_set_variables:
        settled = set() if of_call.module_may_set_variables else of_call.loaded_with_it
        return list(dict.fromkeys([*always, *sorted(settled)]))
    libraries = of_hook.libraries | of_call.libraries
    if forms_torch_group or "torch" in libraries:
        libraries.add("torch._dynamo")
    if "tensorflow" in libraries and of_call.mentions_keras:
        libraries.add("keras")
    # Each of the others imports NumPy, so a later run that names it needs nothing new.
    chosen = [*always, *(["numpy"] if libraries else []), *sorted(libraries)]
    return list(dict.fromkeys([*earlier, *chosen]))


class _Reach:
    """What the parcels' code, and the user's own modules that it leads to, import and may do."""

    def __init__(self, parcels: Iterable[Parcel]) -> None:
        self.libraries: set[str] = set()
        # Those that unpickling imports, before any of the code is called.
        self.loaded_with_it: set[str] = set()
        self.may_set_variables = False
        self.module_may_set_variables = False
        self.mentions_keras = False
        self._visited: set[str] = set()
        for parcel in parcels:
            for module in parcel.modules:
                self.loaded_with_it.update(_library_of(module))
                self._visit(module)
            for code in parcel.code:
                self._read(code, package=None)

    def _visit(self, module: str) -> None:
        if not module or module in self._visited:
            return
        self._visited.add(module)
        self.libraries.update(_library_of(module))
        top_level = module.partition(".")[0]
        if top_level in HEAVY or top_level in sys.stdlib_module_names or top_level == "oarlock":
            return
        self._visit(module.rpartition(".")[0])
        spec = _find_without_importing(module)
        if spec is None or not str(spec.origin).endswith(".py") or is_installed(str(spec.origin)):
            return
        try:
            code = SourceFileLoader(module, str(spec.origin)).get_code(module)
        except (ImportError, OSError, SyntaxError):
            # The task will meet the same error, if it gets that far.
            return
        for piece in nested_code(code) if code else ():
            self.module_may_set_variables |= self._read(piece, spec.parent)

    def _read(self, code: CodeType, package: str | None) -> bool:
        """Returns whether this piece may set a variable."""
        instructions = [
            instruction
            for instruction in dis.get_instructions(code)
            if instruction.opname != "EXTENDED_ARG"
        ]
        self.mentions_keras |= "keras" in code.co_names
        for module in _imports(instructions, package):
            self._visit(module)
        sets_variables = any(_may_set_variable(instructions, at) for at in range(len(instructions)))
        self.may_set_variables |= sets_variables
        return sets_variables


def _library_of(module: str) -> list[str]:
    parts = module.split(".")
    if parts[0] not in HEAVY:
        return []
    name = ".".join(parts[: 2 if parts[0] in _IN_PARTS else 1])
    # In `from scipy import x`, x need not be a module.
    return [name if name == parts[0] or _find_without_importing(name) else parts[0]]


def _find_without_importing(module: str) -> ModuleSpec | None:
    if module in sys.modules:
        return getattr(sys.modules[module], "__spec__", None)
    parent = module.rpartition(".")[0]
    if not parent:
        return importlib.util.find_spec(module)
    folders = getattr(_find_without_importing(parent), "submodule_search_locations", None)
    try:
        return PathFinder.find_spec(module, list(folders)) if folders else None
    except KeyError:
        # A namespace package cannot be described before its parent is imported.
        return None


def _imports(instructions: list[dis.Instruction], package: str | None) -> Iterator[str]:
    for at, instruction in enumerate(instructions):
        if instruction.opname != "IMPORT_NAME":
            continue
        level, members = instructions[at - 2].argval, instructions[at - 1].argval
        try:
            module = importlib.util.resolve_name("." * level + instruction.argval, package)
        except ImportError:
            continue
        yield module
        yield from (f"{module}.{member}" for member in members or ())


def _may_set_variable(instructions: list[dis.Instruction], at: int) -> bool:
    """Any use of `environ` counts, but for `environ[key]`, `key in environ` and reading methods."""
    instruction = instructions[at]
    if instruction.opname not in _LOOKUPS:
        return False
    if instruction.argval not in ("environ", "environb"):
        return instruction.argval in _SETTERS
    following, after_key = instructions[at + 1], instructions[min(at + 2, len(instructions) - 1)]
    if following.opname in ("LOAD_ATTR", "LOAD_METHOD"):
        return following.argval not in _READING_METHODS
    is_lookup = after_key.opname == "BINARY_SUBSCR" or after_key.argrepr == "[]"
    return not (is_lookup or following.opname == "CONTAINS_OP")
