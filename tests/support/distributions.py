"""Makes wheels, source archives and projects for pip to install without a network."""

import io
import tarfile
import zipfile


def offline_pip(links):
    """Variables under which pip looks only in that folder, and builds with this setuptools."""
    return {
        "PIP_CONFIG_FILE": "/dev/null",
        "PIP_NO_INDEX": "1",
        "PIP_NO_CACHE_DIR": "1",
        "PIP_FIND_LINKS": str(links),
        # pip stores this value as "build isolation", despite the name.
        "PIP_NO_BUILD_ISOLATION": "0",
    }


def setup_py(name, **keywords):
    given = "".join(f", {key}={value!r}" for key, value in keywords.items())
    return (
        "from setuptools import setup\n"
        f"setup(name={name!r}, version='1.0', packages=[{name!r}]{given})\n"
    )


def make_wheel(folder, name, files, version="1.0"):
    folder.mkdir(parents=True, exist_ok=True)
    info = f"{name}-{version}.dist-info"
    files = files | {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{file},,\n" for file in [*files, f"{info}/RECORD"])
    path = folder / f"{name}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for file, text in files.items():
            wheel.writestr(file, text)
    return path


def make_archive(folder, name, files, odd_member=None, **keywords):
    """`keywords` go to `setup`."""
    path = folder / f"{name}-1.0.tar.gz"
    files = {"setup.py": setup_py(name, **keywords), f"{name}/__init__.py": ""} | files
    with tarfile.open(path, "w:gz") as archive:
        for file, text in files.items():
            member = tarfile.TarInfo(f"{name}-1.0/{file}")
            member.size, member.mtime = len(text.encode()), 10**9
            archive.addfile(member, io.BytesIO(text.encode()))
        if odd_member:
            archive.addfile(odd_member)
    return path
