def lift(images):
    return images + 5 * (images.mean((1, 2, 3), keepdims=True) < 10)


def encode(images):
    return lift(images).mean((1, 2))
