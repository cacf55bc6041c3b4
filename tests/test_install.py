"""scripts/run.py on a project with one small dependency, against an index on loopback."""

import io
import os
import shutil
import subprocess
import sys
import venv
import zipfile
from types import SimpleNamespace

import install
import pytest
from helpers import ROOT

PYPROJECT = """
[build-system]
requires = []
build-backend = "backend"
backend-path = ["."]
[project]
name = "ch05"
version = "1"
dependencies = ["torch>=2"]
optional-dependencies.widgets = ["ipywidgets"]
"""
BACKEND = """
import shutil
def build_editable(folder, *arguments, **options):
    return shutil.copy("ch05-1-py3-none-any.whl", folder).replace("\\\\", "/").split("/")[-1]
build_wheel = build_editable
"""


def wheel(name, version, source, requires=""):
    file, info = io.BytesIO(), f"{name}-{version}.dist-info"
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(f"{name}.py", source)
        archive.writestr(
            f"{info}/METADATA",
            f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{requires}",
        )
        archive.writestr(
            f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        archive.writestr(f"{info}/RECORD", "")
    return file.getvalue()


def offer(server, index, version, package="torch"):
    name = f"{package}-{version}-py3-none-any.whl"
    server.pages[f"{index}/{package}/"] = (
        f'<a href="/{name}">{name}</a>'.encode(),
        {"Content-Type": "text/html"},
    )
    for path in (name, name.replace("+", "%2B")):
        server.pages[f"/{path}"] = wheel(package, version, f"build = {version!r}"), {}


@pytest.fixture
def run(tmp_path, server):
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    (tmp_path / "pyproject.toml").write_text(PYPROJECT)
    (tmp_path / "backend.py").write_text(BACKEND)
    project = wheel(
        "ch05", "1", "import torch; print('ran on', torch.build)", "Requires-Dist: torch"
    )
    (tmp_path / "ch05-1-py3-none-any.whl").write_bytes(project)
    offer(server, "/default", "2.0")
    variables = {name: value for name, value in os.environ.items() if not name.startswith("PIP_")}
    variables |= {
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_NO_CACHE_DIR": "1",
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "PIP_INDEX_URL": f"{server.address}/default",
        "CH05_TORCH_INDEX": f"{server.address}/whl",
    }

    def launch(*command, **more):
        command = command or [sys.executable, tmp_path / "scripts/run.py"]
        result = subprocess.run(command, env=variables | more, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return launch


@pytest.mark.parametrize(
    ("card", "builds"),
    [
        (None, ["cpu"]),
        ("No devices were found", ["cpu"]),
        ("581.15, 8.9\n581.15, 6.1", ["cu132", "cu130"]),
        ("581.15, 6.1", ["cu126"]),
        ("550.54.15, 7.5", ["cu126"]),
        ("572.16, 12.0", ["cu128"]),
        ("470.10, 3.5", ["cpu"]),
    ],
)
def test_the_build_suits_the_card(monkeypatch, card, builds):
    monkeypatch.setattr(sys, "platform", "win32")
    monkeypatch.setattr(install, "output_of", lambda *command: card)
    assert install.torch_builds() == builds


@pytest.mark.skipif(sys.platform == "darwin", reason="a Mac has one build")
def test_torch_comes_from_its_own_index_and_once(run, server):
    build = install.torch_builds()[0]
    offer(server, f"/whl/{build}", f"2.0+{build}")
    assert f"ran on 2.0+{build}" in run()
    assert run() == f"ran on 2.0+{build}\n"


@pytest.mark.skipif(os.name == "nt", reason="breaks a link")
def test_with_no_torch_index_no_ensurepip_and_a_python_that_has_gone(run, tmp_path):
    pytest.importorskip("pip")
    (tmp_path / "shadow").mkdir()
    (tmp_path / "shadow/ensurepip.py").write_text("raise SystemExit('ensurepip is disabled')")
    (tmp_path / ".venv/bin").mkdir(parents=True)
    (tmp_path / ".venv/pyvenv.cfg").write_text(f"home = {tmp_path / 'gone'}")
    (tmp_path / ".venv/bin/python").symlink_to(tmp_path / "gone/python")
    assert "ran on 2.0\n" in run(PYTHONPATH=str(tmp_path / "shadow"))
    assert not list(tmp_path.glob(".venv/lib/*/site-packages/pip"))


def test_a_hosted_kernel_keeps_its_torch(run, server, tmp_path):
    venv.create(tmp_path / "kernel", with_pip=True)
    python = tmp_path / "kernel" / install.PYTHON.relative_to(install.VENV)
    (tmp_path / "torch-1.0-py3-none-any.whl").write_bytes(wheel("torch", "1.0", "build = '1.0'"))
    run(python, "-m", "pip", "install", tmp_path / "torch-1.0-py3-none-any.whl")
    (tmp_path / "ensurepip.py").write_text("raise SystemExit('ensurepip is disabled')")
    offer(server, "/default", "7.7", "ipywidgets")
    cell = "import install; install.prepare_kernel(); import ipywidgets, ch05"
    paths = os.pathsep.join([str(tmp_path), str(tmp_path / "scripts")])
    assert run(python, "-P", "-c", cell, PYTHONPATH=paths).endswith("ran on 1.0\n")
    assert run(python, "-P", "-c", cell, PYTHONPATH=paths) == "ran on 1.0\n"


def test_with_no_pip_at_all_it_is_fetched(server, monkeypatch):
    monkeypatch.setattr(install, "output_of", lambda *command: None)
    monkeypatch.setattr(install, "PIP_ZIPAPP", f"{server.address}/pip.pyz")
    with pytest.raises(install.InstallError, match="python3-venv"):
        install.pip_for(sys.executable)
    server.pages["/pip.pyz"] = b"print('pip')", {}
    assert subprocess.check_output(install.pip_for(sys.executable)).strip() == b"pip"


def test_a_package_that_is_upgraded_under_the_kernel_asks_for_a_restart(monkeypatch, capsys):
    commands = []
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(install, "pip_for", lambda python: [python, "-c", "print('pip speaks')"])
    monkeypatch.setattr(
        install.importlib.metadata,
        "distributions",
        lambda: [SimpleNamespace(name=n) for n in install.KEPT],
    )
    real = install.call
    monkeypatch.setattr(
        install, "call", lambda *command: commands.append(command) or real(*command)
    )
    monkeypatch.setitem(sys.modules, "chardet", SimpleNamespace(__version__="5.2.0"))
    with pytest.raises(install.InstallError, match="chardet .* Restart"):
        install.prepare_kernel()
    assert "chardet" in str(commands) and "requests" not in str(commands)
    assert "pip speaks" in capsys.readouterr().out


def test_windows_without_the_c_runtime(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    monkeypatch.setattr(install, "output_of", lambda *command: None)
    with pytest.raises(install.InstallError, match="Redistributable"):
        install.require_torch_loads()
