"""Running the command line in this process, and holding its JSON to the published schema."""

import json
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from functools import cache
from io import StringIO
from pathlib import Path
from typing import NamedTuple

import jsonschema
import onnx

from cli.app import run
from tests.support import parse

ROOT = Path(__file__).parent.parent
SAMPLES = ROOT / "sample_models"
PROGRAM = [sys.executable, "-c", "from graphopt_cli import main; main()"]


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        report = json.loads(self.out)
        validator().validate(report)
        assert report["exit_code"] == self.code
        return report

    @property
    def codes(self):
        return [finding["code"] for finding in self.json["findings"]]


@cache
def validator():
    schema = json.loads((ROOT / "docs" / "report.schema.json").read_text())
    return jsonschema.Draft202012Validator(schema)


def graphopt(*arguments):
    out, err = StringIO(), StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        code = run([str(argument) for argument in arguments])
    return Outcome(code, out.getvalue(), err.getvalue())


def as_json(*arguments):
    return graphopt(*arguments, "--format", "json")


def in_subprocess(*arguments, **options):
    done = subprocess.run(
        [*PROGRAM, *map(str, arguments)], capture_output=True, text=True, **options
    )
    return Outcome(done.returncode, done.stdout, done.stderr)


def saved(path, text, opset=18):
    onnx.save(parse(text, opset), path)
    return path
