"""Resize, crop or pad an image to a recipe's size. Every filter but nearest is antialiased."""

from PIL import Image

from latentry.schemas.recipe import Recipe

Extent = tuple[int, int]  # width, height: Pillow's order, not the recipe's

# Above this ratio of resized to cropped area, crop first: a thin image could grow to gigabytes.
_MAX_AREA_RATIO = 64


def resized_extent(extent: Extent, recipe: Recipe) -> Extent:
    """Return the size of the resized image, before it is cropped or padded."""
    (width, height), (target_height, target_width) = extent, recipe.size
    if isinstance(recipe.resize, tuple):
        return recipe.resize[1], recipe.resize[0]
    if recipe.resize is not None:  # rounded down, as torchvision and transformers do
        shorter = min(extent)
        return int(recipe.resize * width / shorter), int(recipe.resize * height / shorter)
    if recipe.fit == "stretch":
        return target_width, target_height
    scale = (max if recipe.fit == "crop" else min)(target_width / width, target_height / height)
    return max(1, round(width * scale)), max(1, round(height * scale))


def fit(image: Image.Image, recipe: Recipe) -> Image.Image:
    """Resize the image, then centre-crop or pad it to the recipe's size."""
    height, width = recipe.size
    resample = Image.Resampling[recipe.filter.upper()]
    resized = resized_extent(image.size, recipe)
    left, top = (resized[0] - width) // 2, (resized[1] - height) // 2
    if left < 0 or top < 0:
        canvas = Image.new("RGB", (width, height), recipe.background)
        corner = (width - resized[0]) // 2, (height - resized[1]) // 2
        canvas.paste(image.resize(resized, resample), corner)
        return canvas
    if recipe.fast or resized[0] * resized[1] > _MAX_AREA_RATIO * width * height:
        scale_x, scale_y = image.width / resized[0], image.height / resized[1]
        right = min((left + width) * scale_x, image.width)
        bottom = min((top + height) * scale_y, image.height)
        box = left * scale_x, top * scale_y, right, bottom
        return image.resize((width, height), resample, box)
    return image.resize(resized, resample).crop((left, top, left + width, top + height))
