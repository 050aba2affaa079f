"""List and decode the frames of a video with PyAV, upright and at their times in the stream."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any, NamedTuple

import numpy as np

from latentry.images.decode import Pixels
from latentry.support.imports import import_extra
from latentry.support.limits import MAX_PIXELS
from latentry.support.threads import cores

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".wmv", ".flv", ".ogv"),
    *(".mpg", ".mpeg", ".mts", ".m2ts", ".ts"),
)

# A playlist, under any name, would make FFmpeg open other files and URLs.
_ONLY_ITSELF = {"format_whitelist": "mov,matroska,avi,asf,flv,ogg,mpeg,mpegts,mpegvideo"}
# In these, each packet is one frame and has its time, so no decoding is needed to list them.
_INDEXED_FORMATS = ("mov", "matroska")
_INDEXED_CODECS = ("h264", "hevc", "vp9", "av1", "mpeg4", "prores", "mjpeg", "ffv1")
_SEEK_BEYOND_SECONDS = 10  # a shorter gap may lie between two key frames
_MISSING_SECONDS = 1
_MAX_FRAMING_BYTES = 512  # between two packets


class Timeline(NamedTuple):
    times: list[float]  # of each frame, in seconds from the first
    stamps: list[int] | None  # each frame's timestamp, if one can seek to it


class DamagedVideoError(ValueError):
    """Its message completes the phrase "rejected, because"."""


def import_av() -> Any:
    return import_extra("av", "video", "frames")


def read_timeline(file: IO[bytes]) -> Timeline:
    with _opened(file) as video:
        stamps, unit = _packet_stamps(video), video.time_base
    if stamps:
        _check_no_hole(file, stamps)
        return Timeline([float((stamp - stamps[0]) * unit) for stamp in stamps], stamps)
    with _opened(file) as video:
        decoded = [frame.pts for frame in video.container.decode(video)]
        if not decoded:
            raise DamagedVideoError("the video has no frames")
        if None in decoded:
            rate = video.guessed_rate or video.average_rate
            return Timeline([float(number / rate) for number in range(len(decoded))], None)
        decoded.sort()  # AVI stamps frames in the order in which they are stored
        _check_whole(video, decoded)
    _check_no_hole(file, decoded)
    return Timeline([float((stamp - decoded[0]) * unit) for stamp in decoded], None)


def _packet_stamps(video: Any) -> list[int] | None:
    """Return the sorted timestamps of the packets, unless they may not be those of the frames."""
    is_indexed = video.container.format.name.startswith(_INDEXED_FORMATS)
    if not (is_indexed and video.codec_context.codec.canonical_name in _INDEXED_CODECS):
        return None
    stamps, count = [], 0
    for packet in (packet for packet in video.container.demux(video) if packet.size):
        if packet.is_corrupt:
            raise DamagedVideoError("the video is cut off or damaged")
        if packet.pts is None or not (count or packet.is_keyframe):
            return None
        count += 1
        stamps += [] if packet.is_discard else [packet.pts]  # an edit list has trimmed it
    if len(set(stamps)) < len(stamps):
        return None
    _check_whole(video, stamps := sorted(stamps), count)
    return stamps


def _check_whole(video: Any, stamps: list[int], packets: int | None = None) -> None:
    """Raise if the frames end well before the header says. FFmpeg takes that for the end."""
    if not stamps or (packets and packets == video.frames):
        return
    stated, slack = video.duration and video.duration * video.time_base, _MISSING_SECONDS
    if "avi" in video.container.format.name and video.frames:
        # Its times are only a count, so a lost frame would shift all later ones.
        stated, slack = video.frames * video.time_base, video.time_base
    elif not stated and len(video.container.streams) == 1:
        stated = (video.container.duration or 0) / 1e6
    elif not stated and (text := video.metadata.get("DURATION")):  # Matroska's, as H:M:S
        stated = sum(float(x) * 60**n for n, x in enumerate(reversed(text.split(":"))))
    longest = max(np.diff(stamps), default=0)
    found = float((stamps[-1] - min(stamps[0], 0) + 2 * longest) * video.time_base)
    if stated and len(stamps) > 1 and found + min(slack, stated / 10) < stated:
        raise DamagedVideoError(
            f"the video is cut off or damaged: it should last {float(stated):.1f} s"
        )


def _check_no_hole(file: IO[bytes], stamps: list[int]) -> None:
    """Raise if a pause in a Matroska file is due to bytes that FFmpeg skipped without an error."""
    if not len(steps := np.diff(stamps)) or steps.max() < 1.5 * np.median(steps):
        return
    with _opened(file) as video:
        has_alpha = "alpha_mode" in map(str.lower, video.metadata)  # it lies between the packets
        if has_alpha or not video.container.format.name.startswith("matroska"):
            return
        end = 0
        for packet in (packet for packet in video.container.demux() if packet.pos):
            if end and packet.pos - end > _MAX_FRAMING_BYTES:
                raise DamagedVideoError("the video is damaged: a part of it cannot be read")
            end = max(end, packet.pos) + packet.size  # the packets of one block share a position


class FrameReader(ExitStack):
    """Decodes frames of one video. Asked for them in order, it decodes none twice."""

    def __init__(self, file: IO[bytes], can_seek: bool) -> None:
        """A frame's position is its timestamp if `can_seek`, and otherwise its number."""
        super().__init__()
        self._file, self._can_seek = file, can_seek
        self._frames: Iterator[tuple[int, Any]] = iter(())
        self._position: float | None = None
        self._frame: Any = None
        self._gap = float("inf")
        self._may_seek, self._has_sought = can_seek, False

    def read(self, position: int) -> Any:
        """Return the frame for `frame_pixels`, or None if the video is damaged there."""
        is_ahead = self._position is not None and self._position <= position
        if not is_ahead or position - (self._position or 0) > self._gap:
            self._start(position)
        while self._position is None or self._position < position:
            self._position, self._frame = next(self._frames, (float("inf"), None))
        frame = self._frame if self._position == position else None
        if frame is None and self._has_sought:  # an open GOP needs frames before its key frame
            self._may_seek, self._position, self._gap = False, None, float("inf")
            return self.read(position)
        return frame

    def _start(self, position: int) -> None:
        self.close()
        video = self.enter_context(_opened(self._file))
        self._has_sought = False
        if self._may_seek:
            self._gap = _SEEK_BEYOND_SECONDS / video.time_base
            # Some indexes are by decoding time, so start a little early.
            earlier = position - round(1 / video.time_base)
            if earlier > (video.start_time or 0):
                video.container.seek(earlier, stream=video)
                self._has_sought = True
        self._frames, self._position = self._decode(video), None

    def _decode(self, video: Any) -> Iterator[tuple[int, Any]]:
        """Yield each frame, or None for those between an error and the next key frame."""
        number, is_damaged, error = 0, False, import_av().FFmpegError
        for packet in video.container.demux(video):
            try:
                frames = packet.decode()
            except error:
                frames, is_damaged = [], True
            for frame in frames:
                is_damaged = frame.is_corrupt or (is_damaged and not frame.key_frame)
                yield frame.pts if self._can_seek else number, None if is_damaged else frame
                number += 1


def frame_pixels(frame: Any) -> Pixels:
    """Convert a frame to upright RGB. Any thread may call this."""
    pixels = frame.to_ndarray(format="rgb24")
    return np.ascontiguousarray(np.rot90(pixels, round(frame.rotation / 90)))


@contextmanager
def _opened(file: IO[bytes]) -> Iterator[Any]:
    """Yield a file's main video stream."""
    av = import_av()
    file.seek(0)
    try:
        with av.open(file, "r", container_options=_ONLY_ITSELF) as container:
            video = container.streams.best("video")
            if not (video and video.codec_context):
                raise DamagedVideoError("the file has no video that FFmpeg decodes")
            # Without `explode`, a decoder paints over damage.
            video.codec_context.options = {"err_detect": "explode", "max_pixels": str(MAX_PIXELS)}
            video.codec_context.thread_type = "AUTO"
            video.codec_context.thread_count = min(cores(), 16)
            yield video
    except av.FFmpegError as error:
        raise DamagedVideoError(f"the video is damaged: {error.strerror}") from None
