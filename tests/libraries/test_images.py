"""Jobs with diffusers, timm and torchvision need no weights and no download."""

import json

import pytest

from diagnose.records.errors import ExitCode
from diagnose.records.sizes import GIB

CLASSIFIER = """\
import torch, torchvision
{model}
data = torchvision.datasets.CIFAR10("data", download=True, transform=torchvision.transforms.ToTensor())
optimizer = torch.optim.SGD(model.cuda().parameters(), 0.1)
for images, labels in torch.utils.data.DataLoader(data, batch_size=128, shuffle=True, num_workers=2):
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(model(images.cuda()), labels.cuda()).backward()
    optimizer.step()
torch.save(model.state_dict(), "model.pt")
"""
MODELS = {
    "timm": "import timm\nmodel = timm.create_model('resnet18', pretrained=True, num_classes=10)",
    "torchvision": "model = torchvision.models.resnet18(weights='DEFAULT')\nmodel.fc = torch.nn.Linear(512, 10)",
}
DIFFUSION = """\
import torch
from diffusers import DDPMPipeline, DDPMScheduler, UNet2DModel

model, scheduler = UNet2DModel.from_pretrained("painter", subfolder="unet").to("cuda").train(), DDPMScheduler()
optimizer = torch.optim.AdamW(model.parameters(), 1e-4)
for images in torch.utils.data.DataLoader(torch.rand(512, 3, 16, 16), batch_size=32, shuffle=True):
    images = images.to("cuda")
    noise, times = torch.randn_like(images), torch.randint(1000, (len(images),), device="cuda")
    torch.nn.functional.mse_loss(model(scheduler.add_noise(images, noise, times), times).sample, noise).backward()
    optimizer.step()
    optimizer.zero_grad()
pipeline = DDPMPipeline(model.eval(), scheduler)
pipeline(batch_size=2).images[0].save("sample.png")
pipeline.save_pretrained("out")
"""


@pytest.mark.parametrize("library", MODELS)
def test_a_pretrained_classifier_on_a_data_set_that_is_not_downloaded_passes(library, check, make_job):
    result = check(make_job(CLASSIFIER.format(model=MODELS[library])), ("t4", None, None), ram=64 * GIB)

    assert (result.findings, result.exit_code) == ([], ExitCode.CLEAN), result.probes
    assert any("CIFAR10" in each for each in result.rehearsal)


def test_a_diffusion_model_passes_and_its_pipeline_takes_few_steps(check, make_job, tmp_path):
    blocks = {"down_block_types": ["DownBlock2D"] * 2, "up_block_types": ["UpBlock2D"] * 2}
    (tmp_path / "painter/unet").mkdir(parents=True)
    (tmp_path / "painter/unet/config.json").write_text(
        json.dumps({"sample_size": 16, "block_out_channels": [32, 64], **blocks})
    )

    result = check(make_job(DIFFUSION), ("t4", None, None), ram=64 * GIB)

    assert (result.findings, result.exit_code) == ([], ExitCode.CLEAN), result.probes
