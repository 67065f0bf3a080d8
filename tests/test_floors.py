"""Quick tests that touch every dependency. `nox -s floors` runs them on the lowest release of each."""

import importlib
import pkgutil

import compat


def test_every_module_of_the_host_imports():
    inside_a_stack = ("compat.checks.", "compat.harness.", "compat.__main__")
    names = [module.name for module in pkgutil.walk_packages(compat.__path__, "compat.")]
    imported = [importlib.import_module(name) for name in names if not name.startswith(inside_a_stack)]
    assert "compat.environments.containers.runner" in {module.__name__ for module in imported}


def test_a_toy_matrix_is_run_published_and_consulted(project):
    project.wheel("app", "1.0.0")
    project.wheel("app", "2.0.0", files={"app.py": "import gone"})
    check = '[[check]]\nname = "use"\ncommand = ["python", "-c", "import app"]'
    project.matrix(f'checks = []\n[axes]\napp = ["1.0.0", "2.0.0", "3.0.0"]\n{check}')
    project.compat("run")
    assert project.statuses("app") == {"1.0.0": "good", "2.0.0": "broken", "3.0.0": "unresolvable"}
    assert "unresolvable" in project.compat("table").stdout
