"""Fresh Python environments, outside the checkout."""

import os
import subprocess

from support.pages import ROOT

ISOLATED = ROOT / "scripts" / "loopback-only"


class Environment:
    def __init__(self, folder):
        self.folder = folder
        self.python = folder / "bin" / "python"

    @classmethod
    def with_pytorch(cls, folder, version):
        """From conda-forge, since the package index's PyTorch brings gigabytes of CUDA."""
        packages = (f"python={version}", "pip", "pytorch=*=cpu_generic*")
        subprocess.run([ROOT / "scripts/create-conda-environment", folder, *packages], check=True)
        return cls(folder)

    def layer(self, folder):
        """One that has this one's libraries, and takes what is installed from now on."""
        subprocess.run([self.python, "-m", "venv", "--system-site-packages", folder], check=True)
        return Environment(folder)

    def install(self, *requirements):
        # A build folder at the same place in each copy of the sources lets ccache serve them all.
        env = os.environ | {"SKBUILD_BUILD_DIR": "build/wheel"}
        pip = (self.python, "-m", "pip", "install", "--quiet", "--no-compile")
        subprocess.run([*pip, *requirements], cwd=self.folder, env=env, check=True)

    def install_wheel(self, *requirements):
        """pip chooses the wheel that suits this Python, and no index can supply another."""
        self.install(
            "--no-deps", "--no-index", "--only-binary=:all:", f"--find-links={ROOT}/dist", "oarlock"
        )
        self.install(*requirements)

    def pass_tests(self, *patterns, but=()):
        files = [file for pattern in patterns for file in sorted(ROOT.glob(f"tests/{pattern}.py"))]
        pytest = (self.python, "-m", "pytest", "--quiet", "--numprocesses=2")
        chosen = " and ".join(f"not {name}" for name in but)
        subprocess.run([ISOLATED, *pytest, "-k", chosen, *files], cwd=ROOT, check=True)
