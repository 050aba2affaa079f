"""Train a tiny text-to-image latent diffusion model for a few steps, and draw one picture.

    latentry encode photos --name art --encoder hf:stabilityai/sd-vae-ft-mse \\
        --buckets 256 --flip --text-encoder hf:google-t5/t5-small
    python examples/latent_diffusion.py art 30
"""

import sys
from itertools import count, islice

import torch
from diffusers import DDPMScheduler, UNet2DConditionModel
from PIL import Image

import latentry

torch.manual_seed(0)
latents, steps = latentry.load(sys.argv[1]), int(sys.argv[2])
train = latents["train"].sampled(seed=0)  # a view and a draw for each row, new in each epoch
empty = torch.from_numpy(latents.empty_text["text_embedding"].astype("float32"))
channels, scheduler = len(train[0]["latent"]), DDPMScheduler()
unet = UNet2DConditionModel(
    in_channels=channels,
    out_channels=channels,
    block_out_channels=(32, 32),
    down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
    up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
    layers_per_block=1,
    cross_attention_dim=empty.shape[-1],
)
optimizer = torch.optim.AdamW(unet.parameters(), 1e-3)

batches = (batch for epoch in count() for batch in train.to_torch(4, shuffle=True, epoch=epoch))
for step, batch in enumerate(islice(batches, steps)):
    clean = batch["latent"]  # of one bucket, and already scaled
    text, mask = batch["text_embedding"].float(), batch["text_embedding_mask"]
    dropped = torch.rand(len(clean)) < 0.1  # for classifier-free guidance
    text[dropped, : len(empty)], mask[dropped] = empty, torch.arange(mask.shape[1]) < len(empty)
    noise, times = torch.randn_like(clean), torch.randint(1000, (len(clean),))
    noisy = scheduler.add_noise(clean, noise, times)
    predicted = unet(noisy, times, text, encoder_attention_mask=mask).sample
    loss = torch.nn.functional.mse_loss(predicted, noise)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step}: loss {loss.item():.3f} on {tuple(clean.shape)}")

prompt = torch.from_numpy(latents.embed(text="a photo")["text_embedding"].astype("float32"))
sample = torch.randn_like(clean[:1])
scheduler.set_timesteps(10)
with torch.no_grad():
    for time in scheduler.timesteps:
        sample = scheduler.step(unet(sample, time, prompt).sample, time, sample).prev_sample
Image.fromarray(latents.decode(sample[0])).save("sample.png")
