"""Encoders in each framework keep their digest between processes, and change it with a weight."""

import re
from pathlib import Path

import pytest

from support import python

pytestmark = pytest.mark.extended

# Each model is built from `nudge`, which moves a weight too little for the probe to notice.
MODELS = {}
MODELS["jax"] = """
import jax, numpy as np
from flax import linen, nnx

class Net(linen.Module):
    @linen.compact
    def __call__(self, x):
        return linen.Dense(4)(linen.relu(linen.Conv(4, (3, 3))(x)).mean((1, 2)))

def parameters(nudge):
    tree = Net().init(jax.random.key(0), np.zeros((1, 8, 8, 3)))
    tree["params"]["Dense_0"]["bias"] += nudge
    return tree

def linen_closure(nudge):
    net, tree = Net(), parameters(nudge)
    return lambda x: net.apply(tree, x)

def jitted(nudge):
    return jax.jit(linen_closure(nudge))

def jitted_partial(nudge):
    return functools.partial(jax.jit(Net().apply), parameters(nudge))

def bound(nudge):
    return Net().bind(parameters(nudge))

def vmapped(nudge):
    w = jax.numpy.ones((3, 2)).at[0, 0].add(nudge)
    return jax.vmap(lambda image: image.mean((0, 1)) @ w)

def nnx_module(nudge):
    layer = nnx.Linear(3, 4, rngs=nnx.Rngs(0))
    layer.bias[...] += nudge
    return lambda x: layer(x.mean((1, 2)))

def nnx_jitted(nudge):
    layer = nnx.Linear(3, 4, rngs=nnx.Rngs(0))
    layer.bias[...] += nudge
    return functools.partial(nnx.jit(lambda model, x: model(x.mean((1, 2)))), layer)

BUILDERS = [linen_closure, jitted, jitted_partial, bound, vmapped, nnx_module, nnx_jitted]
"""
MODELS["torch"] = """
import torch

def network(nudge):
    torch.manual_seed(0)
    layers = [torch.nn.Conv2d(3, 4, 3), torch.nn.BatchNorm2d(4), torch.nn.Flatten()]
    net = torch.nn.Sequential(*layers).eval()
    net[1].running_mean += nudge
    return net

def wrap(net):
    @torch.inference_mode()
    def encode(x):
        return net(torch.from_numpy(x).permute(0, 3, 1, 2))
    return encode

def module(nudge):
    return wrap(network(nudge))

def scripted(nudge):
    return wrap(torch.jit.script(network(nudge)))

def traced(nudge):
    return wrap(torch.jit.trace(network(nudge), torch.zeros(1, 3, 8, 8)))

def compiled(nudge):
    return wrap(torch.compile(network(nudge), backend="eager"))

def bfloat16(nudge):
    net = network(nudge).bfloat16()
    return wrap(lambda x: net(x.bfloat16()))

def hooked(nudge):
    net, features = network(nudge), {}
    net[1].register_forward_hook(lambda _, __, output: features.update(map=output))
    return wrap(lambda x: (net(x), features["map"])[1])

BUILDERS = [module, compiled, bfloat16, hooked]
BUILDERS += [scripted, traced] if hasattr(torch.jit, "trace") else []  # gone in PyTorch 2.16
"""
MODELS["keras"] = """
import keras, numpy as np, tensorflow as tf

def model(nudge):
    keras.utils.set_random_seed(0)
    layers = [keras.Input((8, 8, 3)), keras.layers.Conv2D(4, 3), keras.layers.Flatten()]
    net = keras.Sequential(layers)
    net.weights[1].assign_add(np.full(4, nudge, "f"))
    return net

def closure(nudge):
    net = model(nudge)
    return lambda x: net(x, training=False)

def method(nudge):
    return model(nudge).predict_on_batch

def tf_function(nudge):
    w = tf.Variable(np.full((3, 2), 1 + nudge, "f"))
    return tf.function(lambda x: tf.reduce_mean(x, (1, 2)) @ w)

BUILDERS = [model, closure, method, tf_function]
"""
MODELS["sklearn"] = """
import numpy as np
from sklearn.decomposition import PCA

def pca(nudge):
    fitted = PCA(2).fit(np.random.default_rng(0).random((9, 3)))
    fitted.mean_ += nudge
    return lambda x: fitted.transform(x.mean((1, 2)))

BUILDERS = [pca]
"""
PRINT_DIGESTS = """
import json, tempfile
from latentry.encoders.backends import observe
from latentry.schemas.project import FunctionSpec
from latentry.store.layout import Store

def identify(encoder):
    spec = FunctionSpec(function=encoder, preprocess={"size": 8})
    draft = observe(Store.at(tempfile.mkdtemp(dir=".")), "enc", spec).checkpoint().draft
    return draft.digest, draft.libraries

found = {}
for build in BUILDERS:
    encoders = [used := build(0), used, build(0), build(1e-6)]
    found[build.__name__] = list(map(identify, encoders))
print(json.dumps(found))
"""


@pytest.mark.parametrize("library", MODELS)
def test_the_digest_follows_the_weights(library):
    Path("model.py").write_text(f"import functools\n{MODELS[library]}{PRINT_DIGESTS}")
    first, second = python("model.py"), python("model.py")
    assert set(re.findall(r"Cannot inspect .* uses: (.*?)\. ", first.err)) <= {
        "a TorchScript graph"
    }
    assert first.json == second.json
    for name, (fresh, used, rebuilt, nudged) in first.json.items():
        assert fresh == used == rebuilt != nudged, name
        assert {library, "tensorflow" if library == "keras" else library, "flax"} & {*fresh[1]}, (
            name
        )
        assert library == "keras" or not {"keras", "tensorflow"} & {*fresh[1]}, name
