"""Transformers in Flax NNX, as their users write them."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

VOCABULARY, WIDTH, HEADS, LENGTH, BATCH = 48, 32, 4, 16, 8


class Mlp(nnx.Module):
    def __init__(self, rngs):
        self.norm = nnx.LayerNorm(WIDTH, rngs=rngs)
        self.up = nnx.Linear(WIDTH, 4 * WIDTH, rngs=rngs)
        self.down = nnx.Linear(4 * WIDTH, WIDTH, rngs=rngs)
        self.dropout = nnx.Dropout(0.1, rngs=rngs)

    def __call__(self, x):
        return x + self.dropout(self.down(nnx.gelu(self.up(self.norm(x)))))


class Block(nnx.Module):
    def __init__(self, attention_dropout, rngs):
        self.norm = nnx.LayerNorm(WIDTH, rngs=rngs)
        self.attention = nnx.MultiHeadAttention(
            HEADS,
            WIDTH,
            dropout_rate=attention_dropout,
            deterministic=False,
            decode=False,
            rngs=rngs,
        )
        self.mlp = Mlp(rngs)

    def __call__(self, x, mask):
        return self.mlp(x + self.attention(self.norm(x), mask=mask))


class Gpt(nnx.Module):
    def __init__(self, rngs, layers=4, attention_dropout=0.0):
        self.tokens = nnx.Embed(VOCABULARY, WIDTH, rngs=rngs)
        self.positions = nnx.Embed(LENGTH, WIDTH, rngs=rngs)
        self.blocks = nnx.List(Block(attention_dropout, rngs) for _ in range(layers))
        self.norm = nnx.LayerNorm(WIDTH, rngs=rngs)

    def __call__(self, tokens):
        x = self.tokens(tokens) + self.positions(jnp.arange(tokens.shape[1]))
        for block in self.blocks:
            x = block(x, nnx.make_causal_mask(tokens))
        return self.tokens.attend(self.norm(x))


class T5Attention(nnx.Module):
    def __init__(self, rngs):
        self.norm = nnx.RMSNorm(WIDTH, rngs=rngs)
        self.q, self.k, self.v, self.out = (
            nnx.Linear(WIDTH, WIDTH, use_bias=False, rngs=rngs) for _ in range(4)
        )

    def __call__(self, x, bias=0.0, memory=None):
        def heads(y):
            return y.reshape(*y.shape[:2], HEADS, -1)

        own = self.norm(x)
        other = own if memory is None else memory
        q, k, v = heads(self.q(own)), heads(self.k(other)), heads(self.v(other))
        weights = jax.nn.softmax(jnp.einsum("bqhd,bkhd->bhqk", q, k) / 3 + bias)
        return x + self.out(jnp.einsum("bhqk,bkhd->bqhd", weights, v).reshape(x.shape))


class T5Stack(nnx.Module):
    """All its layers use one position bias."""

    def __init__(self, is_decoder, rngs):
        self.buckets = nnx.Embed(9, HEADS, rngs=rngs)
        self.own = nnx.List(T5Attention(rngs) for _ in range(2))
        self.cross = nnx.List(T5Attention(rngs) for _ in range(2 * is_decoder))
        self.mlps = nnx.List(Mlp(rngs) for _ in range(2))
        self.norm = nnx.RMSNorm(WIDTH, rngs=rngs)

    def __call__(self, x, memory=None):
        ahead = jnp.arange(x.shape[1]) - jnp.arange(x.shape[1])[:, None]
        bias = self.buckets(jnp.clip(ahead, -4, 4) + 4).transpose(2, 0, 1)
        if memory is not None:
            bias += jnp.where(ahead > 0, -1e10, 0.0)
        for i, mlp in enumerate(self.mlps):
            x = self.own[i](x, bias)
            x = mlp(x if memory is None else self.cross[i](x, memory=memory))
        return self.norm(x)


class T5(nnx.Module):
    def __init__(self, rngs):
        self.tokens = nnx.Embed(VOCABULARY, WIDTH, rngs=rngs)
        self.encoder, self.decoder = T5Stack(False, rngs), T5Stack(True, rngs)

    def __call__(self, tokens):
        memory = self.encoder(self.tokens(tokens[:, :1].repeat(LENGTH + 4, 1)))
        return self.tokens.attend(self.decoder(self.tokens(tokens), memory))


def training(kind, **settings):
    """Returns a step that maps (state, tokens) to (state, loss), and its first state."""
    model = kind(nnx.Rngs(0), **settings)
    adamw = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(3e-3, eps=1e-6))
    graph, state = nnx.split((model, nnx.Optimizer(model, adamw, wrt=nnx.Param)))

    def train_step(state, tokens):
        def loss_of(model):
            logits, labels = model(tokens[:, :-1]), tokens[:, 1:]
            return optax.softmax_cross_entropy_with_integer_labels(
                logits, labels
            ).mean()

        model, optimizer = nnx.merge(graph, state)
        loss, grads = nnx.value_and_grad(loss_of)(model)
        optimizer.update(model, grads)
        return nnx.state((model, optimizer)), loss

    return train_step, state


def tokens_of(step):
    """Rows that count on from a random start."""
    starts = np.random.default_rng(step).integers(VOCABULARY, size=(BATCH, 1))
    return ((starts + np.arange(LENGTH + 1)) % VOCABULARY).astype(np.int32)
