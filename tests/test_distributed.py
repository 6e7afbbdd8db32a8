"""Two processes in one run, against one process."""

import dataclasses

import torch
from spots import CPU, spots, training

from cxr_ray.learning.classifier import Classifier
from cxr_ray.learning.criteria import CRITERIA
from cxr_ray.learning.distributed import DistributedContext
from cxr_ray.learning.loop import fit


def outcome(kind):
    """SGD moves by the gradients themselves. The shares are uneven, and so are the known labels."""
    network, train, seen = Classifier("tiny", 2, CPU), spots(0, 21), []
    for norm in (m for m in network.modules() if isinstance(m, torch.nn.BatchNorm2d)):
        norm.eval().train = lambda mode=True: None
    labels = train.targets.labels_NC
    labels[::3] = labels[::3].where(labels[::3] == 1, -1)
    run = training(network=network, train=train, val=spots(1, 5), criterion=CRITERIA[kind])
    phase = dataclasses.replace(run.recipe.phases[0], optimizer="sgd", learning_rate=0.02)
    recipe = dataclasses.replace(run.recipe, phases=(phase,), batch_size=7)
    history = fit(
        dataclasses.replace(
            run, recipe=recipe, distributed=DistributedContext.current(), on_validation=seen.append
        )
    )
    losses = torch.tensor([[epoch.train_loss, epoch.val_loss] for epoch in history])
    return network.state_dict() | {"losses": losses, "validation": torch.stack(seen)}


def member(rank, folder):
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", f"file://{folder}/meet", world_size=2, rank=rank)
    torch.save({kind: outcome(kind) for kind in CRITERIA}, f"{folder}/{rank}.pt")
    torch.distributed.destroy_process_group()


def test_two_workers_take_the_steps_of_one_and_validate_each_image_once(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(member, (tmp_path,), nprocs=2)
    alone = {kind: outcome(kind) for kind in CRITERIA}
    start = Classifier("tiny", 2, CPU).features.conv0.weight
    assert not alone["multilabel"]["features.conv0.weight"].allclose(start, atol=3e-5)
    for rank in range(2):
        torch.testing.assert_close(torch.load(tmp_path / f"{rank}.pt"), alone, rtol=1e-4, atol=1e-6)
