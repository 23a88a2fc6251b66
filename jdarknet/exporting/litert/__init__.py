"""Our ONNX graphs as LiteRT flatbuffers, of builtin operators."""
