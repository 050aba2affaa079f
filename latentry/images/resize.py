"""Brings a picture to a recipe's size. All of Pillow's filters but nearest are antialiased."""

from PIL import Image

from latentry.schemas.recipe import Recipe

Extent = tuple[int, int]  # width, height: Pillow's order, not the recipe's

# A sliver of an image would grow to gigabytes if it were resized whole before the crop.
_MOST_CROPPED_AWAY = 64


def resized_extent(extent: Extent, recipe: Recipe) -> Extent:
    """The size of the whole picture, before it is cropped or padded."""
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
    height, width = recipe.size
    resample = Image.Resampling[recipe.filter.upper()]
    resized = resized_extent(image.size, recipe)
    left, top = (resized[0] - width) // 2, (resized[1] - height) // 2
    if left < 0 or top < 0:
        canvas = Image.new("RGB", (width, height), recipe.background)
        corner = (width - resized[0]) // 2, (height - resized[1]) // 2
        canvas.paste(image.resize(resized, resample), corner)
        return canvas
    if recipe.fast or resized[0] * resized[1] > _MOST_CROPPED_AWAY * width * height:
        across, down = image.width / resized[0], image.height / resized[1]
        right = min((left + width) * across, image.width)
        bottom = min((top + height) * down, image.height)
        box = left * across, top * down, right, bottom
        return image.resize((width, height), resample, box)
    return image.resize(resized, resample).crop((left, top, left + width, top + height))
