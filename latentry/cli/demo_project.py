"""The project that `latentry demo` runs. The repository's latentry.yaml declares the same one."""

from latentry.schemas.project import ImagesSpec, LatentsSpec, MaeSpec, Project
from latentry.schemas.recipe import Preprocess

DEMO = Project(
    images={"digits": ImagesSpec(builtin="digits")},
    encoders={
        "digits_mae": MaeSpec(
            train_on="digits",
            preprocess=Preprocess(size=(16, 16)),
            patch=4,
            width=64,
            depth=3,
            mask_ratio=0.5,
            steps=1000,
            batch_size=64,
            augment=False,
            notes="A tiny masked autoencoder trained on handwritten digits.",
        )
    },
    latents={
        "digits": LatentsSpec(
            images="digits",
            encoder="digits_mae",
            output="tokens",
            notes="scikit-learn's 1,797 handwritten digits.",
        )
    },
)
