"""The last seconds of an episode, as an animated picture."""

import base64
import io
import os
import subprocess
import sys
from contextlib import ExitStack, suppress
from functools import cache
from typing import Any, Self
from unittest.mock import patch

import numpy as np
from markupsafe import Markup

from surefoot.core.records import Transitions
from surefoot.envs.simulator import Simulator
from surefoot.report.page import Picture

_FRAMES = 75
_FASTEST = 25  # frames a second
_SIZE = (480, 360)
_LAST_FRAME_MS = 1200
_TRY_GL = """
import mujoco
from gymnasium.envs.mujoco.mujoco_rendering import OffScreenViewer
model = mujoco.MjModel.from_xml_string("<mujoco/>")
OffScreenViewer(model, mujoco.MjData(model), 16, 16).render("rgb_array")
"""


class Camera:
    """Films a simulator up to its step `last`. Where it cannot, `why_not` says so."""

    def __init__(self, simulator: Simulator, last: int, wanted: bool) -> None:
        self._simulator, self._last, self._stack = simulator, last, ExitStack()
        self._frames: list[Any] = []
        self._steps: list[int] = []
        metadata = simulator.base.metadata
        rate = metadata.get("render_fps") or _FASTEST
        self._stride = max(round(rate / _FASTEST), 1)
        self._ms = round(1000 * self._stride / rate)
        self.why_not: str | None = None
        if not wanted:
            self.why_not = "None was asked for."
        elif "rgb_array" not in metadata.get("render_modes", ()):
            self.why_not = "The environment has no render mode rgb_array."

    def __enter__(self) -> Self:
        mujoco = sys.modules.get("mujoco")
        model = getattr(self._simulator.base, "model", None)
        if not self.why_not and mujoco and isinstance(model, mujoco.MjModel):
            if backend := _working_gl():
                self._stack.enter_context(patch.dict(os.environ, MUJOCO_GL=backend))
                self._follow(mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_CAMERA, "track"))
            else:
                self.why_not = "MuJoCo found no OpenGL. With no display, install EGL or OSMesa."
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def __call__(self, step: int, row: Transitions) -> None:
        """Take a frame, if this step is due."""
        frames_left, skipped = divmod(self._last - step, self._stride)
        if self.why_not or skipped or frames_left >= _FRAMES:
            return
        try:
            self._frames.append(self._frame(step, row))
            self._steps.append(step)
        except Exception as error:  # the charts are worth having without it
            self.why_not = f"Rendering raised {type(error).__name__}: {error}"

    def picture(self) -> Picture | None:
        """The video, which loops."""
        if not self._frames:
            self.why_not = self.why_not or "The episode ended before its last seconds."
        if self.why_not:
            return None
        (first, *rest), file = self._frames, io.BytesIO()
        lengths = [self._ms] * len(rest) + [_LAST_FRAME_MS]
        first.save(file, "webp", save_all=True, append_images=rest, duration=lengths, quality=70)
        source = Markup("data:image/webp;base64,") + base64.b64encode(file.getvalue()).decode()
        return Picture("Video", source, f"Steps {self._steps[0]:,} to {self._steps[-1]:,}.")

    def _follow(self, camera: int) -> None:
        """Gymnasium's default camera stands still, and a robot soon leaves its view."""
        renderer = getattr(self._simulator.base, "mujoco_renderer", None)
        if renderer and renderer.camera_id == -1:
            self._stack.enter_context(patch.object(renderer, "camera_id", camera))

    def _frame(self, step: int, row: Transitions) -> Any:
        from PIL import Image, ImageDraw

        simulator = self._simulator
        if simulator.jax_env:  # it took the step, so the simulator is only put into its state
            simulator.reset(0, row.state[0])
            simulator.step(simulator.spaces.to_env(row.action)[0])
        with patch.object(simulator.base, "render_mode", "rgb_array"):
            frame = Image.fromarray(np.asarray(simulator.base.render(), np.uint8)).convert("RGB")
        frame.thumbnail(_SIZE)
        words = f"step {step:,}" + ": failed" * bool(row.failed[0])
        ImageDraw.Draw(frame).text(
            (8, 6), words, "white", font_size=16, stroke_width=2, stroke_fill=0
        )
        return frame


@cache
def _working_gl() -> str | None:
    """Each backend is tried in another process, as a missing one can abort this one."""
    chosen, headless = os.environ.get("MUJOCO_GL"), not os.environ.get("DISPLAY")
    usual = ("glfw", "egl", "osmesa")[sys.platform == "linux" and headless :]
    for backend in [chosen] if chosen else usual:
        with suppress(subprocess.SubprocessError):
            command, variables = (
                [sys.executable, "-Pc", _TRY_GL],
                os.environ | {"MUJOCO_GL": backend},
            )
            subprocess.run(command, env=variables, capture_output=True, timeout=60, check=True)
            return backend
    return None
