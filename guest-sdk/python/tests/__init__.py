"""Run from the SDK's folder: python3 -m unittest"""

import sys
from pathlib import Path

SDK = Path(__file__).resolve().parent.parent
EXAMPLES = SDK.parent.parent / "examples" / "functions-python"

# Most tests drive the conformance function, whose records can ask for anything.
sys.path.append(str(SDK.parent / "conformance" / "python"))
