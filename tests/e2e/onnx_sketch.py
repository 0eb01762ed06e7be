"""ONNX models written as nested calls, and their error against ONNX Runtime on each device."""

import numpy as np
import onnx_cases
from onnx import helper


class Sketch:
    """s.Add(a, b) adds a node and gives its result. An operand is a result, or a constant; floats become float32."""

    def __init__(self, seed=0):
        self.random = np.random.default_rng(seed)
        self.nodes, self.constants, self.inputs, self.outputs = [], {}, {}, []

    def noise(self, *shape, scale=1.0):
        return (self.random.normal(size=shape) * scale).astype(np.float32)

    def input(self, name, value):
        self.inputs[name] = value
        return name

    def output(self, name, value):
        self.nodes.append(helper.make_node("Identity", [value], [name]))
        self.outputs.append(name)

    def _name_of(self, operand):
        if isinstance(operand, str):
            return operand
        array, name = np.asarray(operand), f"constant{len(self.constants)}"
        self.constants[name] = array.astype(np.float32) if array.dtype.kind == "f" else array
        return name

    def __getattr__(self, op):
        def add(*operands, results=1, **attributes):
            name = f"{op}{len(self.nodes)}"
            names = [f"{name}_{index}" for index in range(results)]
            self.nodes.append(helper.make_node(op, list(map(self._name_of, operands)), names, name, **attributes))
            return names if results > 1 else names[0]

        return add

    def model(self):
        return onnx_cases.make_model(self.nodes, self.inputs, self.outputs, self.constants, opset=18)


class Compiled:
    """A model's bundle in `folder`. `samples` are its --calib."""

    def __init__(self, hexcast, model, folder, *options, samples=()):
        self.hexcast, self.model, self.folder = hexcast, model, folder
        file = onnx_cases.save_model(onnx_cases.Case("", model, {}, {}), folder)
        for index, sample in enumerate(samples):
            (folder / "calib").mkdir(exist_ok=True)
            np.savez(folder / "calib" / f"{index:02}.npz", **sample)
        calibration = ("--calib", folder / "calib") if samples else ()
        self.stderr = hexcast("compile", file, *options, *calibration, "-o", folder / "bundle").stderr
        self.report = hexcast.json("inspect", folder / "bundle")
        self.ops = self.report["sizes"][0]["ops"]

    def under(self, least_db, inputs, device):
        """The outputs that are further than this from ONNX Runtime's. The device "file" runs the .onnx itself."""
        case = onnx_cases.Case("", self.model, inputs, onnx_cases.onnx_runtime_outputs(self.model, inputs))
        options, bundle = ((), None) if device == "file" else (("--device", device), self.folder / "bundle")
        outputs = onnx_cases.run_case(self.hexcast, case, self.folder, *options, model=bundle)
        assert not isinstance(outputs, str), outputs
        ratios = {name: round(onnx_cases.snr(case.expected[name], outputs[name])) for name in outputs}
        return {name: ratio for name, ratio in ratios.items() if ratio < least_db}
