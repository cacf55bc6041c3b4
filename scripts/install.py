"""Installing the project: into .venv for run.py, or into a notebook's own kernel.

This runs before anything is installed, so it uses the standard library alone.
"""

import importlib.metadata
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
import urllib.request
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
TORCH_INDEX = os.environ.get("CH05_TORCH_INDEX", "https://download.pytorch.org/whl")
PIP_ZIPAPP = "https://bootstrap.pypa.io/pip/pip.pyz"
KEPT = {"torch", "requests"}


class InstallError(Exception):
    def _render_traceback_(self) -> list[str]:
        """What a notebook shows in place of a traceback."""
        return [str(self)]


def project() -> dict:
    return tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]


def output_of(*command: str | Path) -> str | None:
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return None


def call(*command: str | Path) -> int:
    """A notebook shows only what goes through Python's own `print`."""
    if sys.stdout is sys.__stdout__:
        return subprocess.call(command)
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as child:
        for line in child.stdout or ():
            print(line.decode(errors="replace"), end="", flush=True)
    return child.returncode


def torch_builds() -> list[str]:
    """Those that suit this machine, best first. PyTorch's RELEASE.md says what each supports."""
    if sys.platform == "darwin":
        return []  # there is only one
    cards = output_of(
        "nvidia-smi", "--query-gpu=driver_version,compute_cap", "--format=csv,noheader"
    )
    try:
        driver_version, capability = (cards or "").splitlines()[0].split(",")
        driver, card = int(driver_version.split(".")[0]), float(capability)
    except (IndexError, ValueError):
        return ["cpu"]
    if driver >= 580 and card >= 7.5:
        return ["cu132", "cu130"]
    if card >= 10:
        return ["cu128"]
    return ["cu126"] if driver >= 525 and card >= 5 else ["cpu"]


def pip_for(python: str | Path) -> list[str | Path]:
    """A command that runs pip on `python`. Colab, Debian and Ubuntu have no ensurepip."""
    own: list[str | Path] = [python, "-m", "pip"]
    if output_of(*own, "--version") or output_of(python, "-m", "ensurepip"):
        return own
    lent: list[str | Path] = [sys.executable, "-m", "pip", "--python", python]
    if output_of(*lent, "--version"):
        return lent
    zipapp = Path(tempfile.mkdtemp()) / "pip.pyz"
    try:
        urllib.request.urlretrieve(PIP_ZIPAPP, zipapp)
    except OSError as error:
        raise InstallError(
            f"this Python has no pip, and {PIP_ZIPAPP} is out of reach ({error}). "
            "On Debian or Ubuntu: sudo apt install python3-venv"
        ) from error
    return [python, zipapp]


def install_torch(pip: list[str | Path]) -> None:
    """The default index has a CUDA build for every Linux, and a CPU build for every Windows.
    If PyTorch's own index fails, the next step falls back on those."""
    requirement = next(line for line in project()["dependencies"] if line.startswith("torch"))
    for build in torch_builds():
        # A CUDA build on Linux needs libraries of its own from the same index.
        options = ["--retries=1", "--timeout=20", *["--no-deps"] * (build == "cpu")]
        index = f"--index-url={TORCH_INDEX}/{build}"
        if call(*pip, "install", *options, index, requirement) == 0:
            return
        print(f"No {build} build of torch from {TORCH_INDEX}. Trying elsewhere.", flush=True)


def pip_install(pip: list[str | Path], *arguments: str | Path) -> None:
    if call(*pip, "install", *arguments):
        raise InstallError("the installation failed. See pip's message above.")


def venv_works() -> bool:
    """False too if the Python that it was made from has gone, or has become another version."""
    packages = output_of(PYTHON, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))")
    return bool(packages) and Path(str(packages).strip()).is_dir()


def require_torch_loads() -> None:
    if sys.platform == "win32" and output_of(PYTHON, "-c", "import torch") is None:
        raise InstallError(
            "torch does not load. It needs Microsoft's Visual C++ Redistributable: install "
            "https://aka.ms/vs/17/release/vc_redist.x64.exe and run this again."
        )


def install_venv(extra: str = "") -> None:
    stamp = VENV / f"installed-{extra or 'project'}"
    wanted = bytes(ROOT) + (ROOT / "pyproject.toml").read_bytes()
    works = venv_works()
    if works and stamp.exists() and stamp.read_bytes() == wanted:
        return
    print(f"Installing into {VENV}. This happens once.", flush=True)
    if not works:
        if (VENV / "pyvenv.cfg").exists():
            shutil.rmtree(VENV)
        venv.create(VENV, symlinks=os.name != "nt")
    pip = pip_for(PYTHON)
    install_torch(pip)
    pip_install(pip, "--editable", f"{ROOT}[{extra}]" if extra else ROOT)
    require_torch_loads()
    for installed in (stamp, VENV / "installed-project"):
        installed.write_bytes(wanted)


def prepare_kernel() -> None:
    """Install what a hosted notebook lacks. Its torch stays, and so does the requests it pins."""
    sys.path.insert(0, str(ROOT))
    present = {package.name for package in importlib.metadata.distributions()}
    lines = project()["dependencies"] + project()["optional-dependencies"]["widgets"]
    needed = {line: re.split(r"[^\w]", line)[0] for line in lines}
    needed = {line: name for line, name in needed.items() if name not in present & KEPT}
    if not {"ch05", *needed.values()} <= {name.replace("-", "_") for name in present}:
        print("Installing. This happens once.", flush=True)
        pip = pip_for(sys.executable)
        if "torch" not in present:
            install_torch(pip)
        pip_install(pip, *needed)
        pip_install(pip, "--no-deps", "--editable", ROOT)
        importlib.invalidate_caches()
    for name in needed.values():
        running = getattr(sys.modules.get(name), "__version__", None)
        if running and running != importlib.metadata.version(name):
            raise InstallError(
                f"{name} has been upgraded, and this kernel still runs the old one. Restart the "
                "kernel (on Colab: Runtime, Restart session), and run the cells again."
            )
