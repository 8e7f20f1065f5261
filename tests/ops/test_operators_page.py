import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_page_of_operators_is_current():
    # In a process of its own, since other tests add operators to the table.
    check = "from docs.generate_operators import *; assert PAGE.read_text('utf-8') == page()"
    result = subprocess.run([sys.executable, "-c", check], cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, f"run python docs/generate_operators.py\n{result.stderr}"
