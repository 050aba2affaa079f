"""Write views to a folder in another format, whole or not at all."""

from latentry.dataset.export.folder import Exported, Format, export_views

__all__ = ["Exported", "Format", "export_views"]
