"""Turns a predictor into one ONNX graph, from preprocessed pixels to mean probabilities."""

import copy
import json
import logging
import warnings

import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn

from cxr_ray.errors import RunError
from cxr_ray.learning.augment import to_images
from cxr_ray.learning.calibration import Calibration
from cxr_ray.learning.criteria import CRITERIA
from cxr_ray.learning.model import Model
from cxr_ray.learning.predictor import Predictor
from cxr_ray.model_file import METADATA_KEY, ModelMetadata

INPUT = "pixels"
OUTPUT = "scores"
OPSET = 18
EXPORTED_METADATA = ("task", "classes", "prepare", "imaging_version")


class _PixelsToProbabilities(nn.Module):
    """The work that all of a study's models share is in `shared`, and the rest in `own`."""

    def __init__(self, shared: Model, model: Model, metadata: ModelMetadata) -> None:
        super().__init__()
        self.shared = shared
        self.own = model
        slopes, offsets = Calibration(*metadata["calibration"])
        class_count = len(metadata["classes"])
        self.slopes_C = nn.Buffer(torch.tensor(slopes).expand(class_count).clone())
        self.offsets_C = nn.Buffer(torch.tensor(offsets).expand(class_count).clone())
        self._size = metadata["size"]
        self._criterion = CRITERIA[metadata["task"]]

    def forward(self, pixels: Tensor) -> Tensor:
        inputs = self.shared.prepare_inputs(to_images(pixels, self._size))
        logits_BC = self.own(inputs).logits_BC
        return self._criterion.to_probabilities(logits_BC * self.slopes_C + self.offsets_C)


def to_onnx(predictor: Predictor, thresholds: list[float] | None) -> bytes:
    """Tracing is slow, so the first model is traced, and its own part is copied for the others."""
    shared = copy.deepcopy(predictor.models[0])  # The exporter gives a tensor only one name.
    members = [
        _PixelsToProbabilities(shared, model, metadata).eval()
        for model, metadata in zip(predictor.models, predictor.metadata, strict=True)
    ]
    traced = _trace(members[0], predictor.metadata[0])
    own_tensors = {name for name in members[0].state_dict() if not name.startswith("shared.")}
    own_names = _names_that_depend_on(own_tensors, traced.graph)
    nodes = [node for node in traced.graph.node if node.output[0] not in own_names]
    own_nodes = [node for node in traced.graph.node if node.output[0] in own_names]
    used_names = {name for node in traced.graph.node for name in node.input}
    weights = [x for x in traced.graph.initializer if x.name in used_names - own_names]
    outputs = []
    for number, member in enumerate(members):
        new_names = {name: f"{number}/{name}" for name in own_names}
        nodes += [_renamed(node, new_names) for node in own_nodes]
        for name, tensor in member.state_dict().items():
            if name in own_names and name in used_names:
                weights.append(numpy_helper.from_array(tensor.numpy(), new_names[name]))
        outputs.append(new_names[OUTPUT])
    nodes.append(helper.make_node("Mean", outputs, [OUTPUT]))
    graph = helper.make_graph(nodes, "cxr-ray", traced.graph.input, traced.graph.output, weights)
    model = helper.make_model(
        graph, opset_imports=traced.opset_import, ir_version=traced.ir_version
    )
    metadata = {name: predictor.metadata[0].get(name) for name in EXPORTED_METADATA}
    helper.set_model_props(model, {METADATA_KEY: json.dumps(metadata | {"thresholds": thresholds})})
    return model.SerializeToString()


@torch.enable_grad()  # Without gradients, DenseNet takes an in-place path that only suits PyTorch.
def _trace(module: _PixelsToProbabilities, metadata: ModelMetadata) -> onnx.ModelProto:
    side = metadata["prepare"]["size"]
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                module,
                (torch.zeros(2, side, side, dtype=torch.uint8),),
                input_names=[INPUT],
                output_names=[OUTPUT],
                dynamic_shapes={INPUT: {0: "images"}},
                opset_version=OPSET,
                optimize=False,  # Optimising would merge weights, and lose their names.
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise RunError(f"PyTorch cannot export {metadata['architecture']}: {error}") from error
    assert program
    model = program.model_proto
    for part in (*model.graph.node, *model.graph.input, *model.graph.output):
        del part.metadata_props[:]  # They hold stack traces, with this machine's paths.
    return model


def _names_that_depend_on(inputs: set[str], graph: onnx.GraphProto) -> set[str]:
    names = set(inputs)
    for node in graph.node:
        if not names.isdisjoint(node.input):
            names.update(node.output)
    return names - {""}  # The empty name stands for an input or an output that is left out.


def _renamed(node: onnx.NodeProto, new_names: dict[str, str]) -> onnx.NodeProto:
    node = copy.deepcopy(node)
    node.input[:] = [new_names.get(name, name) for name in node.input]
    node.output[:] = [new_names.get(name, name) for name in node.output]
    node.name = node.output[0]
    return node
