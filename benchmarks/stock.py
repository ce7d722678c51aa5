"""The stock converters: `python -m benchmarks.stock SOURCE OUTPUT` prints the seconds taken."""

import re
import sys
from pathlib import Path
from time import perf_counter

import tensorflow as tf
import tf_agents  # noqa: F401  Registers the type specs, without which neither converter loads.


def to_tflite(source: Path, output: Path) -> None:
    """With built-in ops only, as policyport's files have."""
    converter = tf.lite.TFLiteConverter.from_saved_model(str(source), signature_keys=["action"])
    try:
        output.write_bytes(converter.convert())
    except Exception as error:
        if ops := set(re.findall(r"'tf\.(\w+)' op is neither a custom op nor", str(error))):
            raise RuntimeError(f"TFLite has no {', '.join(sorted(ops))}") from error
        raise


def to_onnx(source: Path, output: Path) -> None:
    import tf2onnx.convert

    sys.argv[1:] = ["--saved-model", str(source), "--signature_def", "action"]
    sys.argv += ["--output", str(output)]
    tf2onnx.convert.main()


if __name__ == "__main__":
    source, output = map(Path, sys.argv[1:])
    if output.suffix == ".onnx":
        import tf2onnx.convert  # noqa: F401  Before the clock starts.
    start = perf_counter()
    {".tflite": to_tflite, ".onnx": to_onnx}[output.suffix](source, output)
    print(perf_counter() - start)
