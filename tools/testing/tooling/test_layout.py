# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""What tests share is in a helper module, so that any test file can move or go by itself."""

import ast

from harness import CHECKOUT


def imported_names(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom):
            yield from (node.module or "").split(".")
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield from (part for alias in node.names for part in alias.name.split("."))


def test_every_form_of_import_is_seen():
    for source in "import a.test_b", "from .test_b import c", "def f(): from . import test_b as c":
        assert "test_b" in imported_names(source)


def test_no_module_imports_a_test_module():
    files = [*(CHECKOUT / "tools").rglob("*.py")]
    tests = {file.stem for file in files if file.match("test_*.py")}
    assert "test_layout" in tests
    for file in files:
        assert not tests.intersection(imported_names(file.read_text())), file
