"""Tiny random pipelines and autoencoders of diffusers. These need the torch extra."""

import string

import diffusers
import tokenizers
import torch
import transformers

LAYERS = {"num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
LETTERS = [*string.ascii_lowercase, *string.ascii_uppercase]
CHAT = (
    "{% for m in messages %}{{ m.role }} {% if m.content is string %}{{ m.content }}{% else %}"
    "{% for part in m.content %}{{ part.text }}{% endfor %}{% endif %} {% endfor %}"
)
STATISTICS = {"latents_mean": [0.1, -0.2, 0.3, 0.4], "latents_std": [0.5, 2.0, 1.5, 3.0]}
FLAT = {"down_block_types": ["DownEncoderBlock2D"] * 2, "up_block_types": ["UpDecoderBlock2D"] * 2}
KL = {**FLAT, "block_out_channels": [8, 8], "norm_num_groups": 4, "latent_channels": 4}
WAN = {"base_dim": 8, "z_dim": 4, "dim_mult": [1, 1], "num_res_blocks": 1, **STATISTICS}
WAN |= {"temperal_downsample": [False]}
HUNYUAN = {"in_channels": 3, "out_channels": 3, "latent_channels": 4, "layers_per_block": 1}
HUNYUAN |= {"block_out_channels": [32, 32], "spatial_compression_ratio": 2, "scaling_factor": 0.7}
MINIMAX = {"latent_channels": 4, "block_out_channels": (8, 8), "norm_num_groups": 4, **STATISTICS}
MINIMAX |= {"spatial_downsample_factors": (2, 1), "temporal_downsample_factors": (1, 1)}
MINIMAX |= {"decoder_num_layers": 1, "decoder_num_attention_heads": 1}
AUTOENCODERS = {
    "AutoencoderKLMiniMaxH3Image": MINIMAX,
    "AutoencoderKLPImageOSS": MINIMAX,
    "AutoencoderRAE": {
        **{f"{way}_hidden_size": 64 for way in ("encoder", "decoder")},
        **{f"{way}_num_hidden_layers": 1 for way in ("encoder", "decoder")},
        "encoder_input_size": 16,
        "encoder_patch_size": 4,
        "patch_size": 8,
        "scaling_factor": 2.0,
    },
    "AutoencoderKL": KL | {"scaling_factor": 1.5, "shift_factor": 0.25},
    "AutoencoderKLFlux2": KL,
    "AutoencoderKLQwenImage": WAN,
    "AutoencoderKLWan": WAN,
    "AutoencoderDC": {
        "latent_channels": 4,
        "attention_head_dim": 2,
        "scaling_factor": 0.4,
        **{f"{way}_block_types": "ResBlock" for way in ("encoder", "decoder")},
        **{f"{way}_block_out_channels": (8, 8) for way in ("encoder", "decoder")},
        **{f"{way}_layers_per_block": (1, 1) for way in ("encoder", "decoder")},
        **{f"{way}_qkv_multiscales": ((), ()) for way in ("encoder", "decoder")},
    },
    "AutoencoderTiny": {
        **{f"{way}_block_out_channels": (8, 8) for way in ("encoder", "decoder")},
        **{f"num_{way}_blocks": (1, 1) for way in ("encoder", "decoder")},
    },
    "AsymmetricAutoencoderKL": {
        **FLAT,
        **{f"{way}_block_out_channels": (8, 8) for way in ("down", "up")},
        "norm_num_groups": 4,
    },
    "AutoencoderKLHunyuanImage": HUNYUAN | {"sample_size": 32},
    "AutoencoderKLHunyuanImageRefiner": HUNYUAN | {"temporal_compression_ratio": 1},
    "AutoencoderKLHunyuanVideo": {
        "latent_channels": 4,
        "block_out_channels": [8] * 4,
        "layers_per_block": 1,
        "norm_num_groups": 4,
    },
    "AutoencoderKLQwenImage21": WAN | {"decoder_base_dim": 8, "scale_factor_spatial": 2},
    "AutoencoderKLKVAE": {"channels": 32, "ch_mult": (1, 1), "z_channels": 4},
}


def autoencoder(name, **changes):
    torch.manual_seed(0)
    vae = getattr(diffusers, name)(**AUTOENCODERS[name] | changes).eval()
    if name == "AutoencoderKLFlux2":
        vae.bn.running_mean.normal_()
        vae.bn.running_var.uniform_(0.5, 2)
    return vae


def clip(class_name="CLIPTextModel"):
    words = [*(letter + end for end in ("", "</w>") for letter in string.ascii_lowercase)]
    words += ["<|startoftext|>", "<|endoftext|>"]
    vocabulary = {word: number for number, word in enumerate(words)}
    sizes = {"hidden_size": 8, "projection_dim": 8, "max_position_embeddings": 16, **LAYERS}
    config = transformers.CLIPTextConfig(vocab_size=54, bos_token_id=52, eos_token_id=53, **sizes)
    tokenizer = transformers.CLIPTokenizer(vocabulary, [], model_max_length=16)
    return getattr(transformers, class_name)(config), tokenizer


def by_letter():
    """A tokenizer with a token for each letter, and a chat template."""
    vocabulary = {word: n for n, word in enumerate(["<pad>", "</s>", "<unk>", "[IMG]", *LETTERS])}
    letters = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [], unk_token="<unk>"))
    letters.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    letters.post_processor = tokenizers.processors.TemplateProcessing(
        "$A </s>", None, [("</s>", 1)]
    )
    special = {"pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=letters, chat_template=CHAT, model_max_length=512, **special
    )


def t5():
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}
    return transformers.T5EncoderModel(transformers.T5Config(vocab_size=56, **sizes)), by_letter()


def language_model(layers=2):
    sizes = {"vocab_size": 56, "hidden_size": 16, "head_dim": 8, "num_key_value_heads": 2}
    return sizes | LAYERS | {"num_hidden_layers": layers}


def mistral():
    vision = {"model_type": "pixtral", "hidden_size": 8, "head_dim": 4, **LAYERS}
    text = language_model(31) | {"model_type": "mistral"}
    config = transformers.Mistral3Config(vision_config=vision, text_config=text)
    images = transformers.PixtralImageProcessor()
    processor = transformers.PixtralProcessor(images, by_letter(), chat_template=CHAT)
    return transformers.Mistral3ForConditionalGeneration(config), processor


def qwen(layers):
    return transformers.Qwen3ForCausalLM(
        transformers.Qwen3Config(**language_model(layers))
    ), by_letter()


def qwen_vl():
    rope = {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [1, 1, 2]}
    vision = {"depth": 1, "hidden_size": 16, "num_heads": 2, "out_hidden_size": 16}
    config = transformers.Qwen2_5_VLConfig(
        text_config=language_model() | {"rope_parameters": rope},
        vision_config=vision | {"intermediate_size": 16},
    )
    return transformers.Qwen2_5_VLForConditionalGeneration(config), by_letter()


def gemma():
    return transformers.Gemma2Model(transformers.Gemma2Config(**language_model())), by_letter()


def unet(**options):
    blocks = {
        "down_block_types": ["CrossAttnDownBlock2D"],
        "up_block_types": ["CrossAttnUpBlock2D"],
    }
    sizes = {"block_out_channels": [8], "norm_num_groups": 4, "attention_head_dim": 2}
    return diffusers.UNet2DConditionModel(sample_size=64, **blocks, **sizes, **options)


def pipeline(name):
    torch.manual_seed(0)
    encoders, vae, denoiser = PIPELINES[name]()
    parts = {"vae": vae, "scheduler": diffusers.DDPMScheduler()}
    parts["unet" if isinstance(denoiser, diffusers.UNet2DConditionModel) else "transformer"] = (
        denoiser.eval()
    )
    for suffix, (model, tokenizer) in zip(("", "_2", "_3"), encoders, strict=False):
        parts |= {f"text_encoder{suffix}": model.eval(), f"tokenizer{suffix}": tokenizer}
    if name == "StableDiffusionPipeline":
        parts |= {"safety_checker": None, "feature_extractor": None}
    return getattr(diffusers, name)(**parts)


HEADS = {"num_layers": 1, "num_attention_heads": 2, "attention_head_dim": 8}
FLUX = {**HEADS, "in_channels": 16, "num_single_layers": 1}
PROJECTED = "CLIPTextModelWithProjection"


def flux_2(encoder):
    options = {"joint_attention_dim": 48, "axes_dims_rope": [2] * 4, "guidance_embeds": False}
    denoiser = diffusers.Flux2Transformer2DModel(**FLUX, **options)
    return [encoder], autoencoder("AutoencoderKLFlux2"), denoiser


PIPELINES = {
    "StableDiffusionPipeline": lambda: (
        [clip()],
        autoencoder("AutoencoderKL", shift_factor=None),
        unet(cross_attention_dim=8),
    ),
    "StableDiffusionXLPipeline": lambda: (
        [clip(), clip(PROJECTED)],
        autoencoder("AutoencoderKL", shift_factor=None),
        unet(
            cross_attention_dim=16,
            addition_embed_type="text_time",
            addition_time_embed_dim=2,
            projection_class_embeddings_input_dim=20,
        ),
    ),
    "StableDiffusion3Pipeline": lambda: (
        [clip(PROJECTED), clip(PROJECTED), t5()],
        autoencoder("AutoencoderKL"),
        diffusers.SD3Transformer2DModel(
            **HEADS,
            in_channels=4,
            out_channels=4,
            joint_attention_dim=16,
            caption_projection_dim=16,
            pooled_projection_dim=16,
        ),
    ),
    "FluxPipeline": lambda: (
        [clip(), t5()],
        autoencoder("AutoencoderKL"),
        diffusers.FluxTransformer2DModel(
            **FLUX, joint_attention_dim=16, pooled_projection_dim=8, axes_dims_rope=[4, 2, 2]
        ),
    ),
    "Flux2Pipeline": lambda: flux_2(mistral()),
    "Flux2KleinPipeline": lambda: flux_2(qwen(28)),
    "PixArtSigmaPipeline": lambda: (
        [t5()],
        autoencoder("AutoencoderKL", shift_factor=None),
        diffusers.PixArtTransformer2DModel(
            **HEADS, sample_size=8, caption_channels=16, cross_attention_dim=16, norm_num_groups=4
        ),
    ),
    "SanaPipeline": lambda: (
        [gemma()],
        autoencoder("AutoencoderDC"),
        diffusers.SanaTransformer2DModel(
            **HEADS,
            in_channels=4,
            out_channels=4,
            caption_channels=16,
            num_cross_attention_heads=2,
            cross_attention_head_dim=8,
            cross_attention_dim=16,
        ),
    ),
    "QwenImagePipeline": lambda: (
        [qwen_vl()],
        autoencoder("AutoencoderKLQwenImage"),
        diffusers.QwenImageTransformer2DModel(
            **HEADS,
            in_channels=16,
            out_channels=4,
            joint_attention_dim=16,
            axes_dims_rope=(4, 2, 2),
        ),
    ),
    "ZImagePipeline": lambda: (
        [qwen(2)],
        autoencoder("AutoencoderKL"),
        diffusers.ZImageTransformer2DModel(
            in_channels=4,
            dim=16,
            n_layers=1,
            n_refiner_layers=1,
            n_heads=2,
            n_kv_heads=2,
            cap_feat_dim=16,
            axes_dims=[4, 2, 2],
            axes_lens=[1024, 32, 32],
        ),
    ),
}
