"""usage: python -m pellucid SCRIPT [ARGS]
       python -m pellucid -m MODULE [ARGS]

Runs a Python program with pellucid in the place of ONNX Runtime."""

import os
import runpy
import sys

from ._replace import replace_onnxruntime


def main() -> None:
    match sys.argv[1:]:
        case ["-h" | "--help"]:
            print(__doc__)
        case ["-m", module, *arguments]:
            sys.argv = [module, *arguments]
            replace_onnxruntime()
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case [script, *arguments] if os.path.exists(script):
            sys.argv = [script, *arguments]
            # As `python SCRIPT` does, import from the script's folder and not the current one.
            if not getattr(sys.flags, "safe_path", sys.flags.isolated):
                sys.path[0] = os.path.dirname(os.path.realpath(script))
            replace_onnxruntime()
            runpy.run_path(script, run_name="__main__")
        case arguments:
            found = repr(arguments[0]) if arguments else "nothing"
            print(f"error: expected a script's path, found {found}\n\n{__doc__}", file=sys.stderr)
            sys.exit(2)


if __name__ == "__main__":
    main()
