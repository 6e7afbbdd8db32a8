"""The endpoint that one would write by hand: FastAPI, PIL and torchvision, an image at a time."""

import io

import torch
import torchvision
from fastapi import FastAPI, Request
from PIL import Image
from starlette.concurrency import run_in_threadpool
from torchvision import transforms

from benchmarks.speed.baselines import MEAN, STD

app = FastAPI()
network = torchvision.models.densenet121(num_classes=14).eval()  # Its weights do not affect speed.
to_input = transforms.Compose(
    [transforms.Resize((224, 224)), transforms.ToTensor(), transforms.Normalize(MEAN, STD)]
)


def scores(data: bytes) -> list[float]:
    with torch.inference_mode():
        image = to_input(Image.open(io.BytesIO(data)).convert("RGB"))
        return network(image[None]).sigmoid()[0].tolist()


@app.post("/predict")
async def predict(request: Request) -> dict[str, list[float]]:
    return {"scores": await run_in_threadpool(scores, await request.body())}
