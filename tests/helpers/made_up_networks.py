"""Captures of networks whose layers take known times and draw known power, beside a simulated meter."""

from typing import NamedTuple

import numpy as np
import power_simulator as simulator
from power_simulator import LAUNCH, MAIN_THREAD, MS, SENSORS, TICK_NS, Board

from pyagent.wire.data.frames import Frame, build_frame
from pyagent.wire.programs.models import Description, Encoder, Layer, network_note

LAYERS, INFERENCES, TIMED = 300, 100, 12  # the first inferences are those whose layers are timed
IDLE_W, WATTS = 2, (7, 3, 5)  # in all, during each layer of a block
_COLD = 4  # times as long, the first inference is
_STREAM = 7


class Model(NamedTuple):
    name: str
    block: list  # of each of its layers: the operator, the backend and the milliseconds
    runtime: str = "onnxruntime"
    asked_for: str = "CPUExecutionProvider"
    blocks: int = LAYERS // 3
    between_ms: float = 0  # after each layer. Without it, there is one tick where layers are timed


def write(path, *models):
    board, encoder = Board(3 * len(models), IDLE_W), Encoder(MAIN_THREAD)
    now, pieces, notes = LAUNCH, [encoder.greeting], []
    for number, model in enumerate(models, 1):
        layers = [
            Layer(f"/block.{block}/{kind}_{at}", kind, backend, [block * len(model.block) + at - 1] * bool(block or at))
            for block in range(model.blocks)
            for at, (kind, backend, _) in enumerate(model.block)
        ]
        description = Description(model.runtime, model.name, "python", layers, asked_for=model.asked_for)
        notes.append(network_note(_STREAM, number, description))
        pieces.append(encoder.view(number, description))
        for inference in range(INFERENCES):
            start, runs = now, []
            for place in range(len(layers)):
                at = place % len(model.block)
                end = board.draw(now, model.block[at][2] * MS * (1 if inference else _COLD), WATTS[at] - IDLE_W)
                runs.append((place, now * TICK_NS, end * TICK_NS))
                now = end + (round(model.between_ms * MS) or inference < TIMED)
            pieces.append(encoder.inferences(number, [MAIN_THREAD], [start * TICK_NS], [now * TICK_NS], 0))
            if inference < TIMED:
                pieces.append(encoder.layer_runs(number, start * TICK_NS, now * TICK_NS, runs))
            now += MS
    frame = build_frame(Frame.EXTERNAL, {"stream": _STREAM, "data": b"".join(pieces)})
    simulator.write(path, np.random.default_rng(0), board, SENSORS["meter"], more_frames=[frame], more_notes=notes)
