# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""The name of a build, and the places that show it."""

import os
import shutil
import subprocess

import pytest

from harness import CHECKOUT
from harness.marks import on

SCRIPT = "tools/install/version"


def output(*command, **options):
    return subprocess.check_output(command, text=True, **options).strip()


def test_a_build_is_named_after_its_commit(tmp_path):
    def git(*words):
        return output("git", "-c", "user.name=a", "-c", "user.email=a@b", *words, cwd=tmp_path)

    script = tmp_path / SCRIPT
    script.parent.mkdir(parents=True)
    shutil.copy(CHECKOUT / SCRIPT, script)
    (tmp_path / "Cargo.toml").write_text('[workspace.package]\nversion = "1.2.3"\n')
    assert output(script) == "1.2.3"
    git("init", "-q")
    git("add", ".")
    git("commit", "-qm", "first")
    build = f"1.2.3+1.g{git('rev-parse', 'HEAD')[:7]}"
    assert (output(script), output(script, "--release")) == (build, "1.2.3")
    git("tag", "v1.2.3")
    assert output(script) == "1.2.3"
    with script.open("a") as file:
        file.write("\n")
    assert output(script) == f"{build}.dirty"
    output(script, "--stamp", tmp_path / "elsewhere")
    shutil.rmtree(tmp_path / ".git")
    assert output(tmp_path / "elsewhere/version") == f"{build}.dirty"


@pytest.mark.parametrize("version", ["v1", "1 2", '1"', "1-2", "1\n2", "1" * 32])
def test_a_version_that_would_not_fit_is_refused(version):
    environment = os.environ | {"IBRS_VERSION": version}
    result = subprocess.run([CHECKOUT / SCRIPT], env=environment, capture_output=True, check=False)
    assert (result.returncode, result.stdout) == (1, b"")
    assert b"the version must be" in result.stderr


@on("rust,rust")
def test_the_modules_and_the_command_name_the_build(node):
    version = output(CHECKOUT / SCRIPT)
    for module in "mlx5_rs", "ipoib_rs":
        assert node.read(f"/sys/module/{module}/version") == version
        assert node.run(f"modinfo -F version {module}").stdout.strip() == version
    assert f"version: {version}" in node.run("ethtool -i ib0").stdout.splitlines()
    # A node has no git, so there the checkout's command knows only the release.
    assert node.run("/src/tools/install/ibrs --version").stdout.splitlines() == [
        f"ibrs {output(CHECKOUT / SCRIPT, '--release')}",
        f"mlx5_rs {version} (loaded)",
        f"ipoib_rs {version} (loaded)",
    ]
