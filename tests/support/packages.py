"""Packages from outside Relay, built as wheels and installed offline."""

import subprocess
import sys
import tomllib
from pathlib import Path
from zipfile import ZipFile

OUTSIDE_PROVIDER = Path(__file__).parents[1] / "outside_provider"


def package_files(name, providers, source, version="1.0"):
    """Of a package with one module, which is named as the package is."""
    module = name.replace("-", "_")
    info = f"{module}-{version}.dist-info"
    entries = "".join(f"{provider} = {target}\n" for provider, target in providers.items())
    files = {
        f"{module}.py": source,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": f"[relay.providers]\n{entries}",
    }
    return files | {f"{info}/RECORD": "".join(f"{file},,\n" for file in [*files, f"{info}/RECORD"])}


def install(target, name, providers, source, version="1.0"):
    """Into the folder `target`, which is for the PYTHONPATH."""
    wheel = target.parent / f"{name.replace('-', '_')}-{version}-py3-none-any.whl"
    with ZipFile(wheel, "w") as archive:
        for file, text in package_files(name, providers, source, version).items():
            archive.writestr(file, text)
    uv = [Path(sys.executable).with_name("uv"), "pip", "install", "--python", sys.executable]
    offline = ["--no-index", "--offline", "--no-cache", "--no-config"]
    subprocess.run([*uv, *offline, "--quiet", "--target", target, wheel], check=True)


def install_outside_provider(target):
    project = tomllib.loads((OUTSIDE_PROVIDER / "pyproject.toml").read_text())["project"]
    source = (OUTSIDE_PROVIDER / "relay_shout.py").read_text()
    providers = project["entry-points"]["relay.providers"]
    install(target, project["name"], providers, source, project["version"])
