"""Turns a predictor into one ONNX graph, from preprocessed pixels to mean probabilities."""

import json
import logging
import warnings

import onnx
import torch
from onnx import compose, helper, numpy_helper
from torch import Tensor, nn

from cxr_ray.errors import RunError
from cxr_ray.learning.augment import to_images
from cxr_ray.learning.calibration import Calibration
from cxr_ray.learning.classifier import Classifier
from cxr_ray.learning.criteria import CRITERIA
from cxr_ray.learning.predictor import Predictor
from cxr_ray.model_file import METADATA_KEY, ModelMetadata

INPUT = "pixels"
OUTPUT = "scores"
OPSET = 18
EXPORTED_METADATA = ("task", "classes", "prepare", "imaging_version")


class _PixelsToProbabilities(nn.Module):
    def __init__(self, network: Classifier, metadata: ModelMetadata) -> None:
        super().__init__()
        self.network = network
        self._size = metadata["size"]
        self._criterion = CRITERIA[metadata["task"]]

    def forward(self, pixels: Tensor) -> Tensor:
        return self._criterion.to_probabilities(self.network(to_images(pixels, self._size)))


def to_onnx(predictor: Predictor, thresholds: list[float] | None) -> bytes:
    """Tracing is slow, so the first network is traced, and its graph is copied for the others."""
    traced = _trace(predictor.networks[0], predictor.metadata[0])
    nodes, weights, outputs = [], [], []
    for number, network in enumerate(predictor.networks):
        _set_weights(traced.graph, network, Calibration(*predictor.metadata[number]["calibration"]))
        member = compose.add_prefix_graph(traced.graph, f"{number}/", rename_inputs=False)
        nodes += member.node
        weights += member.initializer
        outputs.append(member.output[0].name)
    nodes.append(helper.make_node("Mean", outputs, [OUTPUT]))
    graph = helper.make_graph(nodes, "cxr-ray", traced.graph.input, traced.graph.output, weights)
    model = helper.make_model(
        graph, opset_imports=traced.opset_import, ir_version=traced.ir_version
    )
    metadata = {name: predictor.metadata[0].get(name) for name in EXPORTED_METADATA}
    helper.set_model_props(model, {METADATA_KEY: json.dumps(metadata | {"thresholds": thresholds})})
    return model.SerializeToString()


@torch.enable_grad()  # Without gradients, DenseNet takes an in-place path that only suits PyTorch.
def _trace(network: Classifier, metadata: ModelMetadata) -> onnx.ModelProto:
    side = metadata["prepare"]["size"]
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                _PixelsToProbabilities(network, metadata).eval(),
                (torch.zeros(2, side, side, dtype=torch.uint8),),
                input_names=[INPUT],
                output_names=[OUTPUT],
                dynamic_shapes={INPUT: {0: "images"}},
                opset_version=OPSET,
                optimize=False,  # That would merge weights, and lose their names.
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise RunError(f"PyTorch cannot export {network.architecture}: {error}") from error
    assert program
    model = program.model_proto
    for part in (*model.graph.node, *model.graph.input, *model.graph.output):
        del part.metadata_props[:]  # They hold stack traces, with this machine's paths.
    return model


def _set_weights(graph: onnx.GraphProto, network: Classifier, calibration: Calibration) -> None:
    """Calibration scales and shifts each logit, so it can be merged into the last layer."""
    weights = network.state_dict()
    slopes_C, offsets_C = map(torch.tensor, calibration)
    weights["classifier.weight"] = weights["classifier.weight"] * slopes_C[:, None]
    weights["classifier.bias"] = weights["classifier.bias"] * slopes_C + offsets_C
    for initializer in graph.initializer:
        name = initializer.name.removeprefix("network.")
        if name in weights:
            initializer.CopyFrom(numpy_helper.from_array(weights[name].numpy(), initializer.name))
