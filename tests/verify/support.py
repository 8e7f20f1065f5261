from tests.commands import as_json, saved


def compared(original, candidate, *options):
    return as_json("verify", saved("a.onnx", original), saved("b.onnx", candidate), *options)


def verification(original, candidate, *options):
    return compared(original, candidate, *options).json["verification"]
