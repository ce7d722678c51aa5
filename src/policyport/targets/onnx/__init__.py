"""An .onnx file on ONNX Runtime."""
