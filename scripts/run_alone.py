"""Run notebooks as Colab would: each in a fresh kernel, in a folder that holds only the wheel.

They share a new environment, in which the first one's set-up cell has to install clap_nb. To spare
a download of gigabytes it borrows torch from this one, and checks that the cell left it alone.
"""

import argparse
import os
import subprocess
import sys
import sysconfig
import venv
from importlib import metadata
from pathlib import Path
from shutil import copy
from tempfile import TemporaryDirectory

from packaging.requirements import Requirement

ROOT = Path(__file__).resolve().parents[1]


def borrow(name: str, site: Path, extras: frozenset[str] = frozenset()) -> None:
    """Link an installed distribution, and all that it requires, into the folder `site`."""
    installed = metadata.distribution(name)
    for top in {file.parts[0] for file in installed.files or ()} - {"..", "__pycache__"}:
        if not (site / top).exists():
            (site / top).symlink_to(str(installed.locate_file(top)))
    for need in map(Requirement, installed.requires or ()):
        if not need.marker or any(need.marker.evaluate({"extra": e}) for e in {"", *extras}):
            borrow(need.name, site, frozenset(need.extras))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebooks", nargs="+", type=Path)
    notebooks = parser.parse_args().notebooks
    if missing := [str(path) for path in notebooks if not path.is_file()]:
        parser.error(f"no such notebook: {', '.join(missing)}")

    with TemporaryDirectory() as scratch:
        home, borrowed = Path(scratch, "venv"), Path(scratch, "borrowed")
        places = sysconfig.get_paths("venv", vars={"base": home, "platbase": home})
        python = str(Path(places["scripts"], "python"))
        env = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHONPATH", "CLAP_NB"))}
        env["PATH"] = places["scripts"] + os.pathsep + env["PATH"]
        env["CLAP_NB_CACHE"] = str(Path(scratch, "cache"))
        env["JUPYTER_DATA_DIR"] = str(Path(scratch, "jupyter"))  # So none of the user's kernels

        def run(*command: str | Path, cwd: Path | str = scratch) -> None:
            subprocess.run(command, cwd=cwd, env=env, check=True)

        # By way of the source archive, so that a file missing from it shows too.
        run(sys.executable, "-m", "build", "-qq", "--outdir", scratch, ROOT)
        (wheel,) = Path(scratch).glob("*.whl")
        venv.create(home, with_pip=True)
        borrowed.mkdir()
        borrow("torch", borrowed)
        Path(places["purelib"], "borrowed.pth").write_text(str(borrowed), encoding="utf-8")
        run(python, "-m", "pip", "install", "-q", "ipykernel", "nbclient")

        failed = 0
        for notebook in notebooks:
            with TemporaryDirectory() as folder:
                copy(wheel, folder)
                try:
                    run(python, "-c", EXECUTE, notebook.resolve(), cwd=Path(folder))
                except subprocess.CalledProcessError:
                    failed += 1
                    print(f"FAILED {notebook}", flush=True)
                else:
                    print(f"passed {notebook}", flush=True)
        if Path(places["platlib"], "torch").exists():
            sys.exit("The set-up cell replaced torch")
    return int(failed > 0)


# As `nbdev_test` does, this leaves out the cells that need data sets or hours.
EXECUTE = r"""
import re, sys, nbclient, nbformat
notebook = nbformat.read(sys.argv[1], 4)
skip = re.compile(r"^#\| *(slow|eval: false)", re.MULTILINE)
notebook.cells = [cell for cell in notebook.cells if not skip.search(cell.source)]
nbclient.NotebookClient(notebook).execute()
"""

if __name__ == "__main__":
    sys.exit(main())
