"""Train the lung locator, and write it as ONNX.

    python -m scripts.train_locator DATA OUT.onnx [HELD_OUT_FOLD]

DATA holds cohen/ with lung_boxes.csv, nih/images/ and kermany/. Only Cohen's images have boxes.
Halfway through, the network labels the others itself, to learn wider framing and children.
"""

import sys
from pathlib import Path

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.imaging.lung_boxes import boxed_images
from cxr_ray import read_image
from cxr_ray.imaging.lungs import INPUT_SIZE, locator_input
from cxr_ray.imaging.scaling import to_square
from scripts.locator_examples import CANVAS, chest, no_chest

STEPS, CHESTS, OTHERS = 10_000, 29, 3
SELF_LABELLED = 9  # of a batch's chests, in the second half
GRID = INPUT_SIZE // 8


def block(inputs: int, outputs: int, stride: int = 1, dilation: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, 3, stride, dilation, dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class Locator(nn.Module):
    """Each cell of a grid votes on where each of the eight edges is, and on how far off it is."""

    def __init__(self) -> None:
        super().__init__()
        self.fine = nn.Sequential(
            block(1, 16, 2), block(16, 24, 2), block(24, 24), block(24, 48, 2), block(48, 48)
        )
        self.wide = nn.Sequential(block(48, 80, 2), block(80, 80), block(80, 80, dilation=2))
        self.back = nn.Sequential(nn.Conv2d(80, 48, 1), nn.Upsample(scale_factor=2))
        self.votes = nn.Sequential(block(48, 48), nn.Conv2d(48, 3 * 8, 1))
        self.is_chest = nn.Linear(80, 1)
        y, x = torch.meshgrid(*[(torch.arange(GRID) + 0.5) / GRID] * 2, indexing="ij")
        self.register_buffer("cells", torch.stack([x.flatten(), y.flatten()] * 4)[None])

    def forward(self, images_B1HW: Tensor) -> Tensor:
        """Eight edges, the logarithms of their expected errors, and the logit of being a chest."""
        fine = self.fine(images_B1HW)
        wide = self.wide(fine)
        votes = self.votes(fine + self.back(wide)).flatten(2)
        say = votes[:, :8].softmax(dim=2)
        edges = (say * (self.cells + 0.1 * votes[:, 8:16])).sum(dim=2)
        doubts = (say.detach() * votes[:, 16:]).sum(dim=2) - 3
        return torch.cat([edges, doubts, self.is_chest(wide.mean(dim=(2, 3)))], dim=1)


def loss_of(outputs_B17: Tensor, edges_C8: Tensor) -> Tensor:
    errors, doubts = (outputs_B17[:CHESTS, :8] - edges_C8).abs(), outputs_B17[:CHESTS, 8:16]
    laplace = errors.detach() / doubts.exp() + doubts
    chests = (torch.arange(len(outputs_B17)) < CHESTS).float()
    is_chest = F.binary_cross_entropy_with_logits(outputs_B17[:, 16], chests)
    return 20 * errors.mean() + 0.1 * laplace.mean() + 0.3 * is_chest


class BothWays(nn.Module):
    """The mean of what a locator finds in an image and in its mirror."""

    def __init__(self, locator: Locator) -> None:
        super().__init__()
        self.locator = locator
        # In a mirror the lungs change places, and so do each one's left and right edges.
        swap = [6, 5, 4, 7, 2, 1, 0, 3]
        signs = torch.tensor([-1.0, 1] * 4 + [1] * 9)
        self.register_buffer("back", torch.eye(17)[:, [*swap, *(n + 8 for n in swap), 16]] * signs)
        self.register_buffer("offset", (signs < 0).float())

    def forward(self, images_B1HW: Tensor) -> Tensor:
        mirrored_B17 = self.locator(images_B1HW.flip(3)) @ self.back + self.offset
        return (self.locator(images_B1HW) + mirrored_B17) / 2


@torch.no_grad()
def self_labelled(network: Locator, images: list[np.ndarray]) -> list[tuple]:
    """The boxes of the images in which the network finds the same with and without a mirror."""
    inputs = torch.from_numpy(np.stack([locator_input(image) for image in images]))[:, None]
    plain, both = (
        torch.cat([model(part) for part in inputs.split(64)])[:, :8].view(-1, 2, 4).numpy()
        for model in (network.eval(), BothWays(network))
    )
    network.train()
    agree = np.abs(plain - both).max(axis=(1, 2)) < 0.02
    return [(images[n], both[n]) for n in np.flatnonzero(agree)]


def main(data: Path, out: Path, held_out: int) -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    rng = np.random.default_rng(0)
    boxed = [b for b in boxed_images(data / "cohen") if b.fold != held_out]
    labelled = [(to_square(b.image, CANVAS), b.lungs_24) for b in boxed]
    paths = [*sorted(data.glob("nih/images/*"))[::3], *sorted(data.glob("kermany/*/*/*"))[::2]]
    unlabelled, guessed = [to_square(read_image(path), CANVAS) for path in paths], []

    network = Locator().to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, STEPS, pct_start=0.1)
    for step in range(STEPS):
        if step in (STEPS // 2, STEPS * 3 // 4):
            guessed = self_labelled(network, unlabelled)
        pools = [guessed if guessed and n < SELF_LABELLED else labelled for n in range(CHESTS)]
        inputs, edges = zip(*(chest(*p[rng.integers(len(p))], rng) for p in pools), strict=True)
        others = [no_chest(unlabelled[n], rng) for n in rng.integers(len(paths), size=OTHERS)]
        outputs = network(torch.from_numpy(np.stack([*inputs, *others]))[:, None])
        loss = loss_of(outputs, torch.tensor(np.array(edges)).float().flatten(1))
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), 3)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        if step % 250 == 0:
            print(f"step {step}: loss {loss.item():.3f}, {len(guessed)} self-labelled", flush=True)
    example = (torch.zeros(1, 1, INPUT_SIZE, INPUT_SIZE),)
    torch.onnx.export(BothWays(network).eval(), example, out, dynamo=False, opset_version=13)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]) if sys.argv[3:] else 0)
